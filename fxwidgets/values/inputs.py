"""Parsing, checking and describing the user's inputs."""

import inspect
import reprlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from fxwidgets.records.notation import counted, tensor_type
from fxwidgets.values.nested import arrays_by_name, copied, flatten

MAX_INPUT_SETS = 10_000

_BY_VALUE = (bool, int, float, complex, str, bytes, type(None), Enum, torch.device)


class InputSet(NamedTuple):
    """The arguments of one call. It is itself an ``(args, kwargs)`` pair."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def copy(self) -> "InputSet":
        """A copy that a call may mutate."""
        return InputSet(*copied((self.args, self.kwargs)))


def read_inputs(inputs: Any, forward: Callable[..., Any]) -> list[InputSet]:
    """The input sets in ``inputs``, checked against ``forward``."""
    several = isinstance(inputs, list)
    if several and not inputs:
        raise ValueError(
            "inputs is an empty list, so there is no input set to run. Pass at least "
            "one, such as inputs=(x,), or inputs=() for a model that takes none."
        )
    if several and len(inputs) > MAX_INPUT_SETS:
        raise ValueError(
            f"inputs lists {len(inputs):,} input sets; the limit is "
            f"{MAX_INPUT_SETS:,}. A few of different sizes are enough."
        )
    input_sets = [read_input_set(entry) for entry in (inputs if several else [inputs])]
    signature = signature_of(forward)
    for index, input_set in enumerate(input_sets):
        label = f"Input set {index}" if several else "The input set"
        _refuse_iterators(label, input_set)
        if problem := _binding_problem(signature, *input_set):
            fix = _likely_fix(signature, inputs, input_set)
            raise TypeError(
                f"{label}, read as {describe_arguments(input_set)}, does not fit "
                f"forward{_without_annotations(signature)}: {problem}. {fix}"
            )
    return input_sets


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """The signature, or ``(*args, **kwargs)`` if the function has none."""
    try:
        compiled = inspect.unwrap(function, stop=_is_torch_script)
        if _is_torch_script(compiled):
            return _script_signature(compiled)
        return inspect.signature(function)
    except (TypeError, ValueError):
        return inspect.signature(lambda *args, **kwargs: None)


def with_signature(
    function: Callable[..., Any], signature: inspect.Signature
) -> Callable[..., Any]:
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _is_torch_script(function: object) -> bool:
    return type(function) in (torch.ScriptMethod, torch.jit.ScriptFunction)


def _script_signature(function: Any) -> inspect.Signature:
    arguments = function.schema.arguments[isinstance(function, torch.ScriptMethod) :]
    empty, kind = inspect.Parameter.empty, inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature(
        [
            inspect.Parameter(
                each.name,
                kind,
                default=each.default_value if each.has_default_value() else empty,
            )
            for each in arguments
        ]
    )


def positional_names(signature: inspect.Signature, count: int) -> list[str]:
    """What the first ``count`` positional arguments are called."""
    names: list[str] = []
    for p in signature.parameters.values():
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
            names.append(p.name)
        elif p.kind is p.VAR_POSITIONAL:
            names += [f"{p.name}[{i}]" for i in range(count - len(names))]
    return [*names, *(f"args[{i}]" for i in range(len(names), count))][:count]


def by_name(signature: inspect.Signature, input_set: InputSet) -> dict[str, Any]:
    """Every argument under its name, positional ones first."""
    names = positional_names(signature, len(input_set.args))
    return dict(zip(names, input_set.args, strict=True)) | input_set.kwargs


def in_signature_order(signature: inspect.Signature, input_set: InputSet) -> InputSet:
    """The same call, with its keywords in the order of the parameters."""
    given = input_set.kwargs
    named = {name: given[name] for name in signature.parameters if name in given}
    return InputSet(input_set.args, named | given)


def grouped(input_sets: Sequence[InputSet]) -> list[list[int]]:
    """The indices of the input sets that one exported program could serve."""
    groups: dict[Hashable, list[int]] = {}
    for index, (args, kwargs) in enumerate(input_sets):
        layout, leaves = flatten((args, dict(sorted(kwargs.items()))))
        groups.setdefault((layout, *map(leaf_kind, leaves)), []).append(index)
    return list(groups.values())


def leaf_kind(leaf: Any) -> Hashable:
    """What an export specialises on in a leaf: all but a tensor's sizes and data."""
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, leaf.dim(), leaf.device
    if isinstance(leaf, np.ndarray):
        return leaf.dtype, leaf.ndim
    if isinstance(leaf, (*_BY_VALUE, np.generic)):
        return repr(leaf)
    return type(leaf).__name__ if isinstance(leaf, torch.Generator | set) else id(leaf)


def describe_arguments(input_set: InputSet, names: Sequence[str] = ()) -> str:
    """``(x: f32[2, 8], mask=None)``: a colon for positional, ``=`` for keyword."""
    labels = [f"{name}: " for name in names] or [""] * len(input_set.args)
    parts = [a + describe(v) for a, v in zip(labels, input_set.args, strict=True)]
    parts += [f"{name}={describe(v)}" for name, v in input_set.kwargs.items()]
    return f"({', '.join(parts)})"


def describe(value: Any) -> str:
    """A short description of any value, such as ``f32[2, 8]``."""
    if value is None or value is True or value is False:
        return repr(value)
    if isinstance(value, torch.Tensor | np.ndarray):
        dims = ["nested"] if getattr(value, "is_nested", False) else value.shape
        return tensor_type(dtype_name(value), dims)
    if isinstance(value, (*_BY_VALUE, torch.dtype)):
        return reprlib.repr(value)
    tensors = len(arrays_by_name(value, ""))
    name = type(value).__name__
    return f"{name} of {counted(tensors, 'tensor')}" if tensors else name


def dtype_name(value: "torch.Tensor | np.ndarray[Any, Any]") -> str:
    return _dtype_text(value.dtype)


@lru_cache(maxsize=64)
def _dtype_text(dtype: Hashable) -> str:
    return str(dtype).removeprefix("torch.")


def read_input_set(entry: Any) -> InputSet:
    """One input set: a mapping, a tuple, ``(args, kwargs)`` or a single value."""
    if isinstance(entry, Mapping):
        if others := [key for key in entry if not isinstance(key, str)]:
            raise TypeError(
                f"A mapping means keyword arguments, but {others[0]!r} is not a name. "
                "To pass the mapping as one argument, write inputs=(mapping,)."
            )
        return InputSet((), dict(entry))
    if not isinstance(entry, tuple):
        return InputSet((entry,), {})
    match entry:
        case (tuple() as args, Mapping() as kwargs):
            return InputSet(tuple(args), read_input_set(kwargs).kwargs)
    return InputSet(tuple(entry), {})


def _refuse_iterators(label: str, input_set: InputSet) -> None:
    for leaf in flatten(tuple(input_set)).leaves:
        if isinstance(leaf, Iterator):
            raise TypeError(
                f"{label} holds a {type(leaf).__name__}, which can be read only once, "
                "and the model is run several times. Turn it into a list or a tuple."
            )
    if any(isinstance(arg, torch.utils.data.DataLoader) for arg in input_set.args):
        raise TypeError(
            f"{label} is a DataLoader. Pass a list of a few of its batches instead, "
            "without their labels."
        )


def _binding_problem(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> str | None:
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


def _likely_fix(signature: inspect.Signature, inputs: Any, input_set: InputSet) -> str:
    def fits(*args: Any) -> bool:
        return _binding_problem(signature, args, {}) is None

    args, kwargs = input_set
    if isinstance(inputs, list) and len(inputs) > 1 and fits(*inputs):
        return "A list means several input sets: for one, write (x, y), not [x, y]."
    if len(args) == 1 and isinstance(args[0], list) and fits(*args[0]):
        return "Write each input set as a tuple: (x, y), not [x, y]."
    for name in kwargs.keys() - signature.parameters.keys():
        if near := get_close_matches(name, signature.parameters, n=1):
            return f"Did you mean {near[0]!r} for {name!r}?"
    if kwargs and not args and fits(kwargs):
        return "A mapping means keyword arguments: to pass it whole, write (mapping,)."
    if len(args) > 1 and fits(args):
        return (
            "A tuple means positional arguments: write [x, y] for several input sets, "
            "or ((x, y),) to pass the tuple whole."
        )
    return "Pass a tuple of positional arguments, a mapping, or an (args, kwargs) pair."


def _without_annotations(signature: inspect.Signature) -> inspect.Signature:
    parameters = signature.parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
