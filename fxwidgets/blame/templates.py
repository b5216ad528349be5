"""Recorded values as forms to fill in with the flat inputs of a harness."""

from collections import ChainMap
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from fxwidgets.blame.recording import RecordedCall, RecordedValues
from fxwidgets.values.inputs import leaf_kind
from fxwidgets.values.nested import FlatValue, Layout, rebuild, take_apart

MAX_VARIANTS = 4


class HarnessInput(NamedTuple):
    """A leaf that comes in as an input: a tensor, or an integer as a tensor's size."""

    position: int
    offset: int | None = None


@dataclass(frozen=True)
class ValueTemplate:
    """A value with an ``HarnessInput`` in place of each leaf that comes in as one."""

    layout: Layout
    leaves: list[Any]

    def filled(self, inputs: Sequence[torch.Tensor], *, fresh: bool = False) -> Any:
        def leaf(part: Any) -> Any:
            if not isinstance(part, HarnessInput):
                return part
            tensor = inputs[part.position]
            if part.offset is not None:
                return tensor.shape[0] + part.offset
            # Autograd forbids writing in place to an input that it tracks.
            return tensor.clone() if fresh or tensor.requires_grad else tensor

        return rebuild(self.layout, [leaf(part) for part in self.leaves])


class FlatRecording:
    """A recording, with the Python values of one input set and the tensors of all.

    An input set on which a slot is empty, or of another form, borrows its value.

    Args:
        sizes: Whether an integer that follows a tensor's size comes in as a size.

    Attributes:
        has_sizes: Whether one does.
        tensors: The inputs of the harness on each input set.
        others: Input sets whose Python values differ from these and from each other's.
            Those can lead to other code, so each needs an export of its own.
    """

    def __init__(
        self, recording: RecordedValues, primary: int, *, sizes: bool = True
    ) -> None:
        self.tensors: dict[int, list[torch.Tensor]] = {i: [] for i in recording.values}
        self.has_sizes = False
        self.primary = primary
        self._parts = {
            index: {slot: take_apart(value) for slot, value in values.items()}
            for index, values in recording.values.items()
        }
        self._departures: dict[int, list[Hashable]] = {i: [] for i in self._parts}
        ordered = [self._parts[primary], *self._parts.values()]
        first = ChainMap(*ordered)
        slots = dict.fromkeys(slot for each in ordered for slot in each)
        columns = {slot: self._columns(slot, first[slot]) for slot in slots}
        self._sizes = {
            size
            for each in columns.values()
            for column in each
            if sizes and isinstance(column[primary], torch.Tensor)
            if not column[primary].is_nested
            for size in zip(*(t.shape for t in column.values()), strict=True)
        }
        self.templates = {
            slot: ValueTemplate(first[slot].layout, [self._leaf(slot, c) for c in each])
            for slot, each in columns.items()
        }
        variants = {tuple(d): i for i, d in reversed(self._departures.items()) if d}
        self.others = sorted(variants.values())[: MAX_VARIANTS - 1]

    def _columns(self, slot: RecordedCall, model: FlatValue) -> list[dict[int, Any]]:
        """Each leaf of a slot, on every input set."""
        rows = {}
        for index, parts in self._parts.items():
            own = parts.get(slot, model)
            form = own.layout, *_kinds(own.leaves)
            fits = form == (model.layout, *_kinds(model.leaves))
            rows[index] = own.leaves if fits else model.leaves
            self._departures[index] += [] if fits else [(slot, form)]
        columns = zip(*rows.values(), strict=True)
        return [dict(zip(rows, column, strict=True)) for column in columns]

    def _leaf(self, slot: RecordedCall, column: dict[int, Any]) -> Any:
        leaf, offset = column[self.primary], None
        values = (*column.values(),)
        # An integer that follows a tensor's size would be symbolic in an export.
        if type(leaf) is int and len({*values}) > 1 and values in self._sizes:
            self.has_sizes = True
            offset = min(0, min(values) - 2)  # Sizes 0 and 1 would be specialised.
            column = {i: torch.empty(n - offset, 0) for i, n in column.items()}
        elif not isinstance(leaf, torch.Tensor):
            for index, value in column.items():
                if type(value) in (bool, int, str) and value != leaf:
                    self._departures[index].append((slot, value))
            return leaf
        for index, tensor in column.items():
            self.tensors[index].append(tensor)
        return HarnessInput(len(self.tensors[self.primary]) - 1, offset)


def _kinds(leaves: list[Any]) -> list[Any]:
    return [leaf_kind(x) if isinstance(x, torch.Tensor) else type(x) for x in leaves]
