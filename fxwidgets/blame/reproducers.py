"""A script that shows a module's fault: it rebuilds the module and its call."""

import dataclasses
import inspect
import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from fxwidgets.compat.pytrees import CACHE_SETUP, is_cache
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.exporters.attempt import Rig
from fxwidgets.exporters.protocol import Exporter
from fxwidgets.records.culprits import Culprit, Kind, Reproducer
from fxwidgets.tracing.observing import Forward, observed
from fxwidgets.tracing.shape_specs import extra_keywords, shape_spec, varying_axes
from fxwidgets.tracing.specimen import Specimen
from fxwidgets.tracing.subjects import Facade
from fxwidgets.values.inputs import InputSet, describe, grouped, signature_of
from fxwidgets.values.nested import has_data, mapped

MAX_CALLS = 8
_INLINE_ELEMENTS = 16

_PACKED = """
class Packed(torch.nn.Module):
    \"""torch.export accepts no dynamic_shapes for what goes into **kwargs.\"""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, args, kwargs):
        return self.inner(*args, **kwargs)


module = Packed(module)"""
_CHECK = """\
for args, kwargs in calls:
    torch.manual_seed(0)
    expected = eager(*copy.deepcopy(args), **copy.deepcopy(kwargs))
    torch.manual_seed(0)
    actual = exported(*copy.deepcopy(args), **copy.deepcopy(kwargs))
    leaves = map(torch.utils._pytree.tree_leaves, (expected, actual))
    wanted, got = ([*filter(torch.is_tensor, each)] for each in leaves)
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-3, equal_nan=True)"""


def with_reproducers(
    culprits: Sequence[Culprit],
    rig: Rig,
    input_sets: Mapping[int, InputSet],
    setup: str | None,
) -> list[Culprit]:
    """The culprits, each with a script, unless it has one or is not a module."""
    paths = {c.module or "" for c in culprits if c.script is None and not c.pass_name}
    calls = _calls(rig.specimen, input_sets, paths) if paths else {}

    def script(culprit: Culprit) -> Reproducer:
        path = culprit.module or ""
        writer = _Writer(rig.specimen.paths.modules[path], path, calls[path])
        return Reproducer(
            writer.script(culprit, rig.exporter, rig.exporter_kwargs, setup)
        )

    return [
        c if c.script or c.pass_name else dataclasses.replace(c, script=script(c))
        for c in culprits
    ]


def _calls(
    specimen: Specimen, input_sets: Mapping[int, InputSet], paths: set[str]
) -> dict[str, list[InputSet]]:
    calls: dict[str, list[InputSet]] = {path: [] for path in paths}

    def around(path: str, forward: Forward, arguments: InputSet) -> Any:
        if path in calls and len(calls[path]) < MAX_CALLS:
            with functions_unobserved():
                calls[path].append(InputSet(*mapped(_sampled, arguments[:])))
        return forward(*arguments.args, **arguments.kwargs)

    with (
        specimen.fresh(),
        observed(specimen.paths, around),
        suppress(Exception, SystemExit),
    ):
        for input_set in input_sets.values():
            specimen.call(specimen.model, input_set.copy())
    return calls


def _sampled(leaf: Any) -> Any:
    """For a tensor: one with no data, and with the ``code`` that makes one like it."""
    if not isinstance(leaf, torch.Tensor):
        return leaf
    shape = () if leaf.is_nested else leaf.shape
    dtype = None if leaf.is_quantized else leaf.dtype
    sample: Any = torch.empty(shape, dtype=dtype, device="meta")
    sample.code = _tensor_code(leaf)
    return sample


def _tensor_code(tensor: torch.Tensor) -> str:
    if tensor.is_nested:
        parts = ", ".join(map(_tensor_code, tensor.unbind()))
        return f"torch.nested.nested_tensor([{parts}], layout={tensor.layout})"
    shape = tuple(tensor.shape)
    if tensor.is_quantized:
        floats = f"torch.randn({shape})"
        return f"torch.quantize_per_tensor({floats}, 0.1, 0, {tensor.dtype})"
    dtype = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
    if not has_data(tensor) or not tensor.numel():
        return f"torch.ones({shape}{dtype})"
    if tensor.is_floating_point() or tensor.is_complex():
        return f"torch.randn({shape}{dtype})"
    if tensor.numel() <= _INLINE_ELEMENTS:
        return f"torch.tensor({tensor.tolist()}{dtype})"
    low, high = (int(end) for end in torch.aminmax(tensor))
    return f"torch.randint({low}, {high + 1}, {shape}{dtype})"


class _Writer:
    def __init__(self, module: nn.Module, path: str, calls: list[InputSet]) -> None:
        self._module, self._path, self._calls = module, path, calls
        self._imports = {"import copy", "import torch"}
        self._missing: list[str] = []

    def script(
        self,
        culprit: Culprit,
        exporter: Exporter,
        exporter_kwargs: Mapping[str, Any],
        setup: str | None,
    ) -> str:
        body = [self._construction()]
        if setup == CACHE_SETUP:
            body.append(setup.replace("(model)", "(module)"))
        if culprit.kind in (Kind.EAGER_ERROR, Kind.CRASH):
            body.append(f"calls = {self._listed(self._calls)}")
            body.append("for args, kwargs in calls:\n    module(*args, **kwargs)")
        else:
            body += self._exports(exporter, exporter_kwargs)
        # A comment ends at any line break, so the text must have none.
        summary = " ".join(f"{culprit.title} {culprit.reason}".split()).replace(
            "\0", ""
        )
        notes = [
            summary,
            *(f"Fill in: {what}" for what in dict.fromkeys(self._missing)),
        ]
        header = "\n".join(f"# {' '.join(note.split())}" for note in notes)
        imports = "\n".join(
            sorted(self._imports, key=lambda line: (line[0] == "f", line))
        )
        return "\n\n".join([header, imports, "torch.manual_seed(0)", *body]) + "\n"

    def _exports(
        self, exporter: Exporter, exporter_kwargs: Mapping[str, Any]
    ) -> list[str]:
        """One export for each structure of arguments that the module is called with."""
        module, runs = self._module, []
        is_packed = any(extra_keywords(module, call) for call in self._calls)
        for group in grouped(self._calls):
            calls = [self._calls[index] for index in group]
            listed = self._listed(calls)
            if is_packed:
                module = Facade(lambda args, kwargs: None)
                calls = [InputSet(call[:], {}) for call in calls]
                listed = f"[(call, {{}}) for call in {listed}]"
            axes = varying_axes(calls)
            spec = shape_spec(module, calls[0], axes, [()] * len(axes))
            shapes = "None"
            if not spec.is_static:
                self._imports.add("from torch.export import Dim")
                shapes = spec.expression()
            runs.append(f"check(\n{_indented(listed)},\n    {shapes},\n)")
        check = (
            "def check(calls, dynamic_shapes, built=module):\n"
            "    module, eager = copy.deepcopy(built), copy.deepcopy(built)\n"
            "    args, kwargs = copy.deepcopy(calls[0])\n"
            f"{_indented(exporter.script)}\n{_indented(_CHECK)}\n"
        )
        options = f"options = {self._code(dict(exporter_kwargs))}\n"
        return [*[_PACKED] * is_packed, options, check, *runs]

    def _construction(self) -> str:
        module, cls = self._module, type(self._module)
        mode = "train" if module.training else "eval"
        if isinstance(module, Facade) or not (name := self._imported(cls)):
            where = (
                f"model.get_submodule({self._path!r})" if self._path else "your model"
            )
            self._missing.append(
                f"`module` must be {where}; its class cannot be imported."
            )
            return "module = ..."
        arguments = []
        for parameter in _constructor_parameters(cls):
            value = vars(module).get(parameter.name, parameter.default)
            if value is inspect.Parameter.empty:
                self._missing.append(
                    f"the argument {parameter.name} of {cls.__name__}."
                )
                arguments.append(f"{parameter.name}=...")
            elif value is not parameter.default:
                arguments.append(f"{parameter.name}={self._code(value)}")
        return f"module = {name}({', '.join(arguments)}).{mode}()"

    def _imported(self, cls: Any) -> str | None:
        """Import a class and give its name, if a fresh process could."""
        home, name = sys.modules.get(cls.__module__), cls.__qualname__
        if cls.__module__ == "__main__" or getattr(home, name, None) is not cls:
            return None
        if not all(part.isidentifier() for part in (*cls.__module__.split("."), name)):
            return None
        self._imports.add(f"from {cls.__module__} import {name}")
        return str(name)

    def _listed(self, calls: list[InputSet]) -> str:
        """The calls as a list of (args, kwargs), with a line for each argument."""

        def block(opening: str, lines: list[str], closing: str) -> str:
            body = "".join(f"{_indented(line)},\n" for line in lines)
            return f"{opening}\n{body}{closing}" if lines else opening + closing

        def pair(call: InputSet) -> str:
            args = block("(", [*map(self._code, call.args)], ")")
            items = [f"{k!r}: {self._code(v)}" for k, v in call.kwargs.items()]
            return block("(", [args, block("{", items, "}")], ")")

        return block("[", [*map(pair, calls)], "]")

    def _code(self, value: Any, depth: int = 0) -> str:
        if isinstance(value, torch.Tensor):
            return getattr(value, "code", None) or _tensor_code(value)
        if type(value) is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or type(value) in (bool, int, float, str, torch.dtype):
            return repr(value)
        if isinstance(value, np.ndarray):
            self._imports.add("import numpy as np")
            return f"np.ones({value.shape}, {value.dtype.name!r})"
        if depth < 8 and (code := self._container_code(value, depth + 1)):
            return code
        self._missing.append(f"a {describe(value)}, where the script has `...`.")
        return "..."

    def _container_code(self, value: Any, depth: int) -> str | None:
        def code(part: Any) -> str:
            return self._code(part, depth)

        if type(value) is dict:
            return (
                "{" + ", ".join(f"{code(k)}: {code(v)}" for k, v in value.items()) + "}"
            )
        if type(value) is list:
            return f"[{', '.join(map(code, value))}]"
        if type(value) is tuple:
            return f"({', '.join(map(code, value))}{',' * (len(value) == 1)})"
        if is_cache(value) and type(value).__name__ == "DynamicCache":
            if any(type(layer).__name__ != "DynamicLayer" for layer in value.layers):
                return None
            layers = [(x.keys, x.values) for x in value.layers if x.keys is not None]
            fields = {"ddp_cache_data": layers or None}
        elif hasattr(value, "to_diff_dict"):  # A transformers configuration.
            fields = value.to_diff_dict()
        elif dataclasses.is_dataclass(value):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        elif hasattr(value, "_asdict"):
            fields = value._asdict()
        else:
            return None
        name = self._imported(type(value))
        return name and f"{name}(**{code(fields)})"


def _constructor_parameters(cls: type) -> list[inspect.Parameter]:
    """Those of the nearest ``__init__`` that does more than pass them all on."""
    bases = cls.__mro__[: cls.__mro__.index(nn.Module)]
    pending = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]
    while pending:
        function = pending.pop(0)
        given = [*signature_of(function).parameters.values()][1:]
        named = [p for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if named or not given:
            return named
        if inspect.isfunction(function):  # A decorator may hide the real one.
            inner = inspect.getclosurevars(function).nonlocals.values()
            pending[:0] = [
                f for f in inner if inspect.isfunction(f) and f is not function
            ]
    return []


def _indented(code: str) -> str:
    return "\n".join(f"    {line}" if line else "" for line in code.split("\n"))
