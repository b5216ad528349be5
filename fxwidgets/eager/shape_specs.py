"""Which axes are dynamic, and how to say so to ``torch.export``."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.export import Dim

from fxwidgets.compat.pytrees import registered_children
from fxwidgets.eager.models import FunctionModule
from fxwidgets.records.shapes import ShapeSpec
from fxwidgets.values.inputs import (
    InputSet,
    positional_names,
    signature_of,
    with_signature,
)
from fxwidgets.values.nested import mapped, tensors_in
from fxwidgets.values.results import named_inputs

Axes = list[tuple[int, ...]]
"""Some axes of each tensor of an input set, in the order of ``tensors_of``."""

AxisNames = Mapping[tuple[int, int], str]
"""A name by a tensor's position in that order, and an axis."""


def tensors_of(input_set: InputSet) -> list[torch.Tensor]:
    """Its tensors, in an order that is the same for all the sets of a group."""
    return tensors_in((input_set.args, dict(sorted(input_set.kwargs.items()))))


def tensor_names(module: nn.Module, input_set: InputSet) -> list[str]:
    """What each of ``tensors_of`` is called."""
    input_set = input_set.copy()  # A tensor that is passed twice has two names.
    names = {id(t): name for name, t in named_inputs(module, input_set).items()}
    return [names[id(tensor)] for tensor in tensors_of(input_set)]


def varying_axes(input_sets: Sequence[InputSet]) -> Axes:
    """The axes whose size differs between input sets of one group."""
    return [
        tuple(axis for axis, sizes in enumerate(each) if len(set(sizes)) > 1)
        for each in sizes_by_axis(input_sets)
    ]


def sizes_by_axis(input_sets: Sequence[InputSet]) -> list[list[tuple[int, ...]]]:
    """For each tensor and axis, its size on each input set of one group."""
    return [
        [] if same[0].is_nested else [*zip(*(t.shape for t in same), strict=True)]
        for same in zip(*map(tensors_of, input_sets), strict=True)
    ]


def small_axes(input_set: InputSet, axes: Axes) -> Axes:
    """Those of ``axes`` with size 0 or 1, which torch specialises."""
    return [
        tuple(axis for axis in dynamic if tensor.shape[axis] < 2)
        for tensor, dynamic in zip(tensors_of(input_set), axes, strict=True)
    ]


def widened(example: InputSet, axes: Axes, input_sets: Sequence[InputSet]) -> InputSet:
    """The example, with each small dynamic axis repeated to its largest size."""
    example = example.copy()
    wide = {}
    for tensor, dynamic, sizes in zip(
        tensors_of(example), axes, sizes_by_axis(input_sets), strict=True
    ):
        small = {a: max(2, *sizes[a]) for a in dynamic if tensor.shape[a] < 2}
        shape = [small.get(axis, size) for axis, size in enumerate(tensor.shape)]
        filled = tensor.expand(shape) if tensor.numel() else tensor.new_zeros(shape)
        wide[id(tensor)] = filled.contiguous() if small else tensor
    return InputSet(*mapped(lambda leaf: wide.get(id(leaf), leaf), example[:])).copy()


def best_example(input_sets: Mapping[int, InputSet], axes: Axes) -> int:
    """The first input set among those with the fewest small dynamic axes."""
    return min(input_sets, key=lambda i: sum(map(len, small_axes(input_sets[i], axes))))


def shape_spec(
    module: nn.Module, example: InputSet, axes: Axes, auto: Axes | None = None
) -> ShapeSpec:
    """A specification with ``Dim.DYNAMIC`` on ``axes``, ``Dim.AUTO`` on ``auto``.

    An ``Ellipsis`` in the example stands for a dynamic int.
    """
    example, auto = example.copy(), auto or [()] * len(axes)
    by_tensor = {
        id(tensor): ShapeSpec("tensor", tuple(sorted({*dynamic, *free})), auto=free)
        for tensor, dynamic, free in zip(tensors_of(example), axes, auto, strict=True)
    }

    def spec_of(value: Any) -> ShapeSpec:
        if isinstance(value, torch.Tensor):
            return by_tensor.get(id(value), ShapeSpec("tensor"))
        if value is ...:
            return ShapeSpec("integer")
        cls = type(value)
        if isinstance(value, dict) and cls.__module__ in ("builtins", "collections"):
            return ShapeSpec("dict", (), (*map(spec_of, value.values()),), (*value,))
        if cls is tuple or hasattr(value, "_fields"):
            name, maker = ("", None) if cls is tuple else (cls.__name__, cls)
            items = tuple(map(spec_of, value))
            return ShapeSpec("tuple", (), items, name=name, maker=maker)
        parts = registered_children(value)
        if parts is None:
            return ShapeSpec("constant")
        return ShapeSpec("list", (), (*map(spec_of, parts),))

    return spec_of(bound_arguments(module, example))


def to_torch(spec: ShapeSpec) -> Any:
    """The specification as ``torch.export.export`` takes it."""
    parts = [to_torch(child) for child in spec.children]
    match spec.form:
        case "dict":
            return dict(zip(spec.keys, parts, strict=True))
        case "tuple":
            return spec.maker(*parts) if spec.maker else tuple(parts)
        case "list":
            return parts
        case "integer":
            return Dim.DYNAMIC
    dims = {a: Dim.AUTO if a in spec.auto else Dim.DYNAMIC for a in spec.dynamic}
    return dims or None


def extra_keywords(module: nn.Module, example: InputSet) -> list[str]:
    """The arguments that land in ``**kwargs``, where no specification reaches them."""
    parameters = signature_of(module.forward).parameters.values()
    named = {each.name for each in parameters if each.kind is not each.VAR_KEYWORD}
    return [name for name in example.kwargs if name not in named]


def with_plain_signature(module: nn.Module, example: InputSet) -> nn.Module:
    """The same model, with a named parameter for each argument of ``example``."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        return module(*args, **kwargs)

    given = positional_names(signature_of(module.forward), len(example.args))
    names = [n if n.isidentifier() else f"arg{i}" for i, n in enumerate(given)]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind) for name in (*names, *example.kwargs)]
    return FunctionModule(
        with_signature(forward, inspect.Signature(parameters)), module
    )


def bound_arguments(module: nn.Module, example: InputSet) -> dict[str, Any]:
    """The arguments by parameter, which is what a specification mirrors."""
    bound = signature_of(module.forward).bind(*example.args, **example.kwargs)
    return dict(bound.arguments)
