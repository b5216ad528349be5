"""Recorded values as templates, to be filled with the flat inputs of a harness."""

from collections import ChainMap
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from fxwidgets.blame.constants import ConstantTensor
from fxwidgets.blame.recording import RecordedCall, RecordedValues
from fxwidgets.values.inputs import leaf_kind
from fxwidgets.values.nested import FlatValue, Layout, flatten, rebuild

MAX_VARIANTS = 4


class HarnessInput(NamedTuple):
    """A leaf that is a harness's input: a tensor, or an integer passed as a size."""

    position: int
    offset: int | None = None


@dataclass(frozen=True)
class ValueTemplate:
    """A flattened pytree, with a ``HarnessInput`` for each leaf that is an input."""

    layout: Layout
    leaves: list[Any]

    def filled(self, inputs: Sequence[torch.Tensor], *, fresh: bool = False) -> Any:
        def leaf(part: Any) -> Any:
            if isinstance(part, ConstantTensor):
                return part.build()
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

    If an input set lacks a call, or its pytree differs, it borrows another's value.

    Args:
        sizes: Whether to pass an integer as a size if it always equals a tensor's.

    Attributes:
        has_sizes: Whether any integer is passed so.
        tensors: The inputs of the harness on each input set.
        others: Input sets whose Python values differ from these and from each other's.
            Those can take different branches, so each needs an export of its own.
    """

    def __init__(
        self, recording: RecordedValues, primary: int, *, sizes: bool = True
    ) -> None:
        self.tensors: dict[int, list[torch.Tensor]] = {i: [] for i in recording.values}
        self.has_sizes = False
        self.primary = primary
        self._constants = recording.constants
        self._parts = {
            index: {call: flatten(value) for call, value in values.items()}
            for index, values in recording.values.items()
        }
        self._deviations: dict[int, list[Hashable]] = {i: [] for i in self._parts}
        ordered = [self._parts[primary], *self._parts.values()]
        first = ChainMap(*ordered)
        calls = dict.fromkeys(call for each in ordered for call in each)
        columns = {call: self._columns(call, first[call]) for call in calls}
        self._sizes = {
            size
            for each in columns.values()
            for column in each
            if sizes and isinstance(column[primary], torch.Tensor)
            if not column[primary].is_nested
            for size in zip(*(t.shape for t in column.values()), strict=True)
        }
        self.templates = {
            call: ValueTemplate(first[call].layout, [self._leaf(call, c) for c in each])
            for call, each in columns.items()
        }
        variants = {tuple(d): i for i, d in reversed(self._deviations.items()) if d}
        self.others = sorted(variants.values())[: MAX_VARIANTS - 1]

    def _columns(self, call: RecordedCall, pattern: FlatValue) -> list[dict[int, Any]]:
        """Each leaf of a call's value, on every input set."""
        rows = {}
        for index, parts in self._parts.items():
            own = parts.get(call, pattern)
            form = own.layout, *_kinds(own.leaves)
            fits = form == (pattern.layout, *_kinds(pattern.leaves))
            rows[index] = own.leaves if fits else pattern.leaves
            self._deviations[index] += [] if fits else [(call, form)]
        columns = zip(*rows.values(), strict=True)
        return [dict(zip(rows, column, strict=True)) for column in columns]

    def _leaf(self, call: RecordedCall, column: dict[int, Any]) -> Any:
        leaf, offset = column[self.primary], None
        values = (*column.values(),)
        if all(id(value) in self._constants for value in values):
            constant, *others = map(ConstantTensor.of, values)
            if all(other == constant for other in others):
                return constant
        # An integer that tracks a tensor's size would be symbolic in an export.
        if type(leaf) is int and len({*values}) > 1 and values in self._sizes:
            self.has_sizes = True
            offset = min(0, min(values) - 2)  # Sizes 0 and 1 would be specialised.
            column = {i: torch.empty(n - offset, 0) for i, n in column.items()}
        elif not isinstance(leaf, torch.Tensor):
            for index, value in column.items():
                if type(value) in (bool, int, str) and value != leaf:
                    self._deviations[index].append((call, value))
            return leaf
        for index, tensor in column.items():
            self.tensors[index].append(tensor)
        return HarnessInput(len(self.tensors[self.primary]) - 1, offset)


def _kinds(leaves: list[Any]) -> list[Any]:
    return [leaf_kind(x) if isinstance(x, torch.Tensor) else type(x) for x in leaves]
