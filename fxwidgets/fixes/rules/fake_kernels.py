"""A custom operator's fake kernel, inferred from the calls that it was seen to get."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from fxwidgets.compat.registrations import custom_operator, parameter_names
from fxwidgets.faults.scripts.layout import bracketed_compactly, indented, tuple_source
from fxwidgets.fixes.candidates import Candidate, Code, DeclinedError, TextEdit
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source.diffs import edit_after, import_edit
from fxwidgets.values.nested import mapped

_DATA_DEPENDENT = "torch.library.get_ctx().new_dynamic_size()"
_Terms = dict[str, tuple[Any, ...]]
"""Code that the kernel can use, with its value in each call."""


class _Call(NamedTuple):
    arguments: dict[str, Any]
    result: Any


class _OperatorRecorder(TorchFunctionMode):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.operator: Any = None
        self._name = name

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if (found := custom_operator(func)) and found.name == self._name:
            self.operator = found
            defaults = parameter_names(found)
            given = defaults | dict(zip(defaults, args, strict=False)) | (kwargs or {})
            self.calls.append(_Call(*mapped(_without_data, (given, result))))
        return result


def _without_data(leaf: Any) -> Any:
    if not torch.is_tensor(leaf):
        return leaf
    return torch.empty_strided(
        leaf.shape, leaf.stride(), dtype=leaf.dtype, device="meta"
    )


def _numbers_in(kernel: Any) -> Iterator[float]:
    constants = kernel.__code__.co_consts if kernel else ()
    return (
        each for each in constants if type(each) in (int, float) and math.isfinite(each)
    )


def fake_kernels(site: Site) -> Iterator[Candidate]:
    name, trial = (site.culprit.op or "").replace(".", "::", 1), site.trial
    recorder, variants = _OperatorRecorder(name), trial.variants
    with trial.patched(site.changes):
        model = trial.unharnessed()  # Other modules may call it with other shapes.
        for inputs in model.recorded:
            model.run(inputs, lambda: recorder)
        numbers = [*_numbers_in(getattr(recorder.operator, "kernel", None))]
        boundary = variants.boundary(numbers, not_finite=True)
        for each in (
            *variants.ordinary(),
            *variants.mild(),
            *boundary,
            *variants.rare(numbers),
        ):
            trial.run_variant(each, lambda: recorder)
    if not recorder.calls:
        return
    short = name.partition("::")[2]
    defaults = parameter_names(recorder.operator).items()
    parameters = ", ".join(k if v is ... else f"{k}={v!r}" for k, v in defaults)
    body = indented(f"return {_result([*recorder.calls])}")
    decorator = f'@torch.library.register_fake("{name}")'
    kernel = f"{decorator}\ndef _fake_{short}({parameters}):\n{body}"
    edits: list[TextEdit] = []
    with suppress(DeclinedError, AttributeError):
        code, scope = (
            recorder.operator.kernel.__code__,
            recorder.operator.kernel.__globals__,
        )
        edits = [edit_after(code.co_filename, code.co_firstlineno, kernel)]
        edits += [] if "torch" in scope else [import_edit(code.co_filename, "torch")]
    yield Candidate(
        summary=f"Give `{name}` a fake kernel",
        registration=Code(kernel),
        edits=edits,
        shown=kernel,
        assumes=[
            f"The kernel is inferred from {len(recorder.calls)} calls. Read it: a "
            "size may depend on values that none of them had."
        ],
    )


def _result(calls: Sequence[_Call]) -> str:
    first = calls[0].result
    if first is None:
        return "None"
    if isinstance(first, tuple | list):
        if len({len(call.result) for call in calls}) > 1:
            raise DeclinedError("The number of its results varies from call to call.")
        parts = [
            _result([c._replace(result=c.result[i]) for c in calls])
            for i in range(len(first))
        ]
        if isinstance(first, list):
            return bracketed_compactly("[", parts, "]")
        return tuple_source(parts)
    if not torch.is_tensor(first) or len({call.result.dim() for call in calls}) > 1:
        raise DeclinedError("Its result is no tensor of one rank.")
    return _tensor([call.result for call in calls], _terms(calls))


def _terms(calls: Sequence[_Call]) -> _Terms:
    terms: _Terms = {}
    for name in calls[0].arguments:
        values = terms[name] = tuple(call.arguments[name] for call in calls)
        if all(isinstance(each, list | tuple) for each in values):
            columns = enumerate(zip(*values, strict=False))
            terms |= {f"{name}[{index}]": column for index, column in columns}
    return terms


def _tensor(results: Sequence[torch.Tensor], terms: _Terms) -> str:
    tensors = {k: v for k, v in terms.items() if all(map(torch.is_tensor, v))}
    dtypes, shapes = (
        tuple(getattr(r, name) for r in results) for name in ("dtype", "shape")
    )
    typed = [k for k, v in tensors.items() if tuple(t.dtype for t in v) == dtypes]
    if not typed and len({*dtypes}) > 1:
        raise DeclinedError("The dtype of its result follows from no argument's.")
    dtype = "" if typed else f", dtype={dtypes[0]}"
    for name in typed or tensors:
        pairs = zip(tensors[name], results, strict=True)
        if all(
            a.shape == b.shape and torch.empty_like(a).stride() == b.stride()
            for a, b in pairs
        ):
            return f"torch.empty_like({name}{dtype})"
    sizes = {k: v for k, v in terms.items() if all(type(n) is int for n in v)}
    for name, values in tensors.items():
        columns = enumerate(zip(*(each.shape for each in values), strict=False))
        sizes |= {f"{name}.shape[{axis}]": column for axis, column in columns}
    shape = ", ".join(_size(column, sizes) for column in zip(*shapes, strict=True))
    like = next(iter(typed or tensors), None)
    return f"{f'{like}.new_empty' if like else 'torch.empty'}([{shape}]{dtype})"


def _size(wanted: tuple[int, ...], sizes: _Terms) -> str:
    """The simplest formula that gives the size in every call."""
    varying = {k: v for k, v in sizes.items() if len({*v}) > 1}
    if len({*wanted}) == 1:
        return next((k for k, v in sizes.items() if v == wanted), str(wanted[0]))
    formulas = dict(varying)
    for name, values in varying.items():
        offset = wanted[0] - values[0]
        formulas[f"{name} {'-' if offset < 0 else '+'} {abs(offset)}"] = tuple(
            n + offset for n in values
        )
        formulas[f"torch.sym_min({name}, {max(wanted)})"] = tuple(
            min(n, max(wanted)) for n in values
        )
        for k in range(2, 33):
            formulas[f"{name} * {k}"] = tuple(n * k for n in values)
            formulas[f"{name} // {k}"] = tuple(n // k for n in values)
            formulas[f"({name} + {k - 1}) // {k}"] = tuple(-(-n // k) for n in values)
            formulas[f"{name} // {k} + 1"] = tuple(n // k + 1 for n in values)
    for (a, first), (b, second) in combinations(sizes.items(), 2):
        formulas[f"{a} + {b}"] = tuple(
            m + n for m, n in zip(first, second, strict=True)
        )
        formulas[f"{a} * {b}"] = tuple(
            m * n for m, n in zip(first, second, strict=True)
        )
    return next(
        (text for text, values in formulas.items() if values == wanted), _DATA_DEPENDENT
    )
