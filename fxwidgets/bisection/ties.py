"""Telling a tie from a wrong operator, by the values that the indices select."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node, map_arg

from fxwidgets.bisection.reference import NodeCall, ReferenceValues
from fxwidgets.bisection.slices import same_data
from fxwidgets.compat.fx_nodes import label_of
from fxwidgets.eager.graphs import BoundGraph, Feed
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.values.nested import tensors_in

# The position of each operator's ``dim``, and its default. ``None`` flattens.
_DIMS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("topk", "kthvalue"), (2, -1)),
    **dict.fromkeys(("sort", "argsort", "mode"), (1, -1)),
    **dict.fromkeys(("argmax", "argmin", "max", "min"), (1, None)),
    **dict.fromkeys(("median", "nanmedian", "cummax", "cummin"), (1, None)),
}
_ORDERING = ("topk", "sort", "argsort")
_POOLING = re.compile(r"max_pool(\d)d")

# Past this a value is taken for a mask's, beside which a small step would be lost.
_MASK_SIZE = 1e4

_UNBREAKABLE = (
    "Use only the values that it returns, or give it inputs with no equal values."
)


@dataclass(frozen=True)
class _Selection:
    """One call of an operator that returns indices into ``source``.

    Attributes:
        dims: The axes that an index runs over: one, or the last few, flattened.
    """

    bound: BoundGraph
    node: Node
    call: NodeCall
    source: torch.Tensor
    dims: range

    @property
    def indices(self) -> torch.Tensor:
        return tensors_in(self.call.result)[-1]

    def selected(self, indices: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        rows = self.rows(source)
        return rows.gather(self.dims[0], self._as_rows(indices, rows))

    def rows(self, source: torch.Tensor) -> torch.Tensor:
        return source.flatten(self.dims[0], self.dims[-1])

    def is_right(self, indices: torch.Tensor) -> bool:
        """Whether these indices are as good an answer as eager mode's."""
        own, rows, dim = self.indices, self.rows(self.source), self.dims[0]
        if (indices.shape, indices.dtype) != (own.shape, own.dtype):
            return False
        if not ((indices >= 0) & (indices < rows.shape[dim])).all():
            return False
        name = _name(self.node)
        if name in _ORDERING and _has_repeats(self._as_rows(indices, rows), dim):
            return False
        if name.startswith("cum") and (indices > self.positions()).any():
            return False
        return same_data(*(self.selected(each, self.source) for each in (own, indices)))

    def positions(self) -> torch.Tensor:
        """Each element's index, in a shape that broadcasts against ``source``."""
        shape = [n if d in self.dims else 1 for d, n in enumerate(self.source.shape)]
        return torch.arange(math.prod(shape), device=self.source.device).view(shape)

    def indices_on(self, source: torch.Tensor) -> torch.Tensor:
        arguments = {**self.call.arguments, self.node.all_input_nodes[0]: source}
        return tensors_in(self.bound.call(self.node, arguments))[-1]

    def _as_rows(self, indices: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        shape = [-1 if d == self.dims[0] else n for d, n in enumerate(rows.shape)]
        return indices.reshape(shape)


def may_tie(node: Node) -> bool:
    """Whether the node's operator can return indices into its first input."""
    is_known = _name(node) in _DIMS or _POOLING.search(label_of(node))
    return bool(is_known and node.all_input_nodes)


def tie_fault(node: Node, values: ReferenceValues, wrong: Feed) -> Fault | None:
    """The fault, if an operator differs only in which of some equal values it chose.

    Args:
        wrong: The back end's values that differ from the reference's, by node.
    """
    selection = _selection(node, values)
    if selection is None or len(wrong) != 1:
        return None
    ((holder, actual),) = wrong.items()
    is_item = node in holder.args[:1] and holder.args[1:] in ((1,), (-1,), ("indices",))
    if not (is_item or holder is node) or not (returned := tensors_in(actual)):
        return None
    *others, indices = returned
    if others and not same_data(others, tensors_in(selection.call.result)[:-1]):
        return None
    if not selection.is_right(indices.to(selection.source.device)):
        return None
    return catalogue.TIE.format(remedy=_remedy(selection))


def _selection(node: Node, values: ReferenceValues) -> _Selection | None:
    if not may_tie(node):
        return None
    name, pooling = _name(node), _POOLING.search(label_of(node))
    ((_, call),) = values.calls([node])
    args, kwargs = map_arg((node.args, node.kwargs), call.arguments.__getitem__)
    source, results = call.arguments[node.all_input_nodes[0]], tensors_in(call.result)
    returns_indices = len(results) == (1 if name.startswith("arg") else 2)
    # A stable sort promises an order among equal values.
    if not returns_indices or kwargs.get("stable") or not source.dim():
        return None
    rank = source.dim()
    if pooling:
        dims = range(rank - int(pooling[1]), rank)
    else:
        place, default = _DIMS[name]
        dim: Any = args[place] if place < len(args) else kwargs.get("dim", default)
        dim = kwargs.get("axis", dim)
        dims = range(rank) if dim is None else range(dim % rank, dim % rank + 1)
    return _Selection(values.bound, node, call, source, dims)


def _remedy(selection: _Selection) -> str:
    """A way to break the ties, which has been run on the operator's input."""
    working = {}
    for expression, key in _keys(selection):
        indices = selection.indices_on(key)
        is_distinct = not _has_repeats(selection.rows(key), selection.dims[0])
        if is_distinct and selection.is_right(indices):
            working[expression] = int((indices == selection.indices).sum())
    if not working:
        return _UNBREAKABLE
    best = max(working, key=working.__getitem__)
    return (
        "To get the same one everywhere, break the ties by position: where its input "
        f"is `x`, take the indices from `{best}`, and any values from `x` with them."
    )


def _keys(selection: _Selection) -> Iterator[tuple[str, torch.Tensor]]:
    """The input plus a tiny step for each position, as source and as a tensor."""
    key, text = selection.source.double(), "x.double()"
    is_mask = key.abs() > _MASK_SIZE
    if is_mask.any() and key[is_mask].abs().unique().numel() == 1:
        key = key.clamp(-_MASK_SIZE, _MASK_SIZE)
        text += f".clamp({-_MASK_SIZE}, {_MASK_SIZE})"
    largest = key.abs().nan_to_num(0, 0).max().item()
    # The least power of ten that survives being added, with room for larger inputs.
    step = float(f"1e{math.ceil(math.log10(max(largest, 1))) - 14}")
    ramp = step * selection.positions().double()
    positions = _positions_source(selection.dims, selection.source.dim())
    yield f"{text} - {step} * {positions}", key - ramp
    yield f"{text} + {step} * {positions}", key + ramp


def _positions_source(dims: range, rank: int) -> str:
    sizes = [f"x.shape[{dim - rank}]" for dim in dims]
    shape = sizes + ["1"] * (rank - dims.stop)
    count = f"torch.arange({' * '.join(sizes)}, device=x.device).double()"
    return count if len(shape) == 1 else f"{count}.view({', '.join(shape)})"


def _has_repeats(tensor: torch.Tensor, dim: int) -> bool:
    return bool((tensor.sort(dim).values.diff(dim=dim) == 0).any())


def _name(node: Node) -> str:
    return label_of(node).rpartition(".")[2]
