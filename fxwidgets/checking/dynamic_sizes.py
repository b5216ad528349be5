"""The sizes of a request that are dynamic: its tensors' axes, and its ints."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fxwidgets.checking.request import ExportRequest
from fxwidgets.eager.declarations import leaves_of, with_leaves_changed
from fxwidgets.eager.shape_specs import sizes_by_axis, tensor_names, tensors_of
from fxwidgets.values.inputs import InputSet, by_name, signature_of
from fxwidgets.values.nested import flatten

InputAxis = tuple[int, int | None]
"""A position in ``tensors_of`` and an axis, or one in ``leaves_of`` and ``None``."""


@dataclass(frozen=True)
class DynamicSize:
    """One axis of an input tensor, or one int.

    Attributes:
        input: The name of the tensor or the int.
        rank: The tensor's.
        values: In the example, and then in each input set.
        declared: Its entry in the user's specification, if there is one.
    """

    input: str
    axis: int | None
    rank: int
    values: tuple[int, ...]
    declared: Any

    def __str__(self) -> str:
        return self.input if self.axis is None else f"{self.input}.shape[{self.axis}]"


def dynamic_sizes(
    request: ExportRequest, example: InputSet
) -> dict[InputAxis, DynamicSize]:
    input_sets = [example, *request.input_sets.values()]
    names, sizes = tensor_names(request.module, example), sizes_by_axis(input_sets)
    found: dict[InputAxis, DynamicSize] = {
        (at, axis): DynamicSize(
            names[at],
            axis,
            tensor.dim(),
            sizes[at][axis],
            request.declared.get((at, axis)),
        )
        for at, tensor in enumerate(tensors_of(example))
        for axis in request.axes[at]
    }
    for at, hint in request.integers.items():
        values = tuple(leaves_of(each)[at] for each in input_sets)
        name = next(_names_of_leaf(request, example, at), "int")
        found[at, None] = DynamicSize(name, None, 0, values, hint)
    return found


def _names_of_leaf(request: ExportRequest, example: InputSet, at: int) -> Iterator[str]:
    marked = with_leaves_changed(example, {at}, lambda _: ...)
    arguments = by_name(signature_of(request.module.forward), marked)
    return (name for name, leaf in flatten(arguments).named() if leaf is ...)
