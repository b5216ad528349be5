"""The module table, and the detail behind each row."""

import math
import re
from collections.abc import Hashable, Sequence

from fxwidgets.records.modules import (
    Call,
    ModuleRecord,
    ModuleTree,
    Status,
    TensorInfo,
    measured_columns,
    measures,
)
from fxwidgets.records.noise import Noise
from fxwidgets.records.notation import short_dtype
from fxwidgets.widgets.data.encoding import Json, Table, finite
from fxwidgets.widgets.data.errors import Errors, module_errors
from fxwidgets.widgets.data.noise import noise_data
from fxwidgets.widgets.data.source import excerpt_data

TENSORS_IN_A_CELL = 3
CALLS_IN_DETAIL = 24
MODULES_IN_A_PAGE = 64

_STATUS_STYLES = {
    Status.NOT_TRIED: ("", "neutral", "No export has shown anything about it."),
    Status.NEVER_CALLED: ("", "neutral", "No input set reaches it."),
    Status.EXPORTED_ALONE: ("✓", "good", "It was the root of an export that passed."),
    Status.EXPORTED_INSIDE: ("✓", "good", "It ran in an ancestor's passing export."),
    Status.FAILS_ALONE: ("!", "caution", "It fails by itself, and is not a culprit."),
    Status.CONTAINS: ("↳", "caution", "A module below it is at fault."),
    Status.CULPRIT: ("✕", "bad", "Its own code causes the failure."),
}
_UNKNOWN_STYLE = ("?", "neutral", "This status is from a later fxwidgets. Upgrade.")

_LISTED_ATTRIBUTE = re.compile(r"\.\w+\[\d+\]\.")

_Tensor = tuple[str, tuple[str, ...], bool]
_Cell = tuple[tuple[_Tensor, ...], int]
_Shapes = tuple[tuple[int, int, int], ...]


def modules_data(tree: ModuleTree, min_sqnr: float | None = None) -> Json:
    """A row for each module. Rows are arrays, since there may be 100,000."""
    cells: Table[_Cell] = Table()
    shapes: Table[_Shapes] = Table()
    kinds: Table[tuple[str, str]] = Table()
    shape_of = [shapes.place(_shapes(record, cells)) for record in tree.records]
    parents = parents_of(tree)
    columns = zip(tree.records, parents, shape_of, looks_of(tree, parents), strict=True)
    statuses = sorted({m.status for m in tree.records})
    noise = noise_data(tree, min_sqnr)
    return {
        "rows": [
            [
                m.path,
                parent,
                kinds.place((m.type, m.package)),
                m.status.value,
                shape,
                look,
                m.parameters,
                len(m.calls),
                m.flops,
                Errors() if noise else module_errors(m),  # No tolerance judged these.
                _measures(m),
            ]
            for m, parent, shape, look in columns
        ],
        "measured": measured_columns(tree),
        "noise": noise,
        "statuses": [(s.value, status_style(s)) for s in statuses],
        "kinds": kinds.values,
        "shapes": shapes.values,
        "cells": cells.values,
        "inputSets": sorted({c.input_set for m in tree.records for c in m.calls}),
        "pageSize": MODULES_IN_A_PAGE,
    }


def module_details(tree: ModuleTree, page: int) -> list[Json]:
    """The detail of one page of modules: neighbours tend to be looked at together."""
    start = page * MODULES_IN_A_PAGE
    return [_detail(m) for m in tree.records[start : start + MODULES_IN_A_PAGE]]


def status_style(status: Status) -> tuple[str, str, str]:
    """Its mark, tone and tooltip. Every view shows its value as the words."""
    return _STATUS_STYLES.get(status, _UNKNOWN_STYLE)


def parents_of(tree: ModuleTree) -> list[int]:
    """The index of each module's nearest listed ancestor; -1 for the root."""
    places: dict[str, int] = {}
    parents = []
    for place, record in enumerate(tree.records):
        above = record.path.rpartition(".")[0]
        while above and above not in places:
            above = above.rpartition(".")[0]
        parents.append(places.get(above, -1))
        places[record.path] = place
    return parents


def looks_of(tree: ModuleTree, parents: list[int]) -> list[int]:
    """An id for each module. Equal subtrees share one, and may fold into one row."""
    table: Table[Hashable] = Table()
    below: list[list[int]] = [[] for _ in parents]
    looks = [0] * len(parents)
    for place in reversed(range(len(parents))):
        m = tree.records[place]
        tensors = (t for call in m.calls for t in (*call.inputs, *call.outputs))
        shapes = ((t.dtype, t.shape) for t in tensors if not _is_per_layer(t.name))
        look = (
            m.type,
            m.status,
            m.parameters,
            *measures(m).items(),
            *shapes,
            *below[place],
        )
        looks[place] = table.place(look)
        if parents[place] >= 0:
            below[parents[place]].append(looks[place])
    return looks


def _measures(record: ModuleRecord) -> Json | None:
    """By a column's title, the cell's text and a number to sort and plot it by."""
    texts = measures(record)
    if not texts:
        return None
    noise = record.noise or Noise()
    numbers = {
        "own SQNR": math.inf if noise.in_float else noise.own,
        "inherited SQNR": noise.inherited,
        "gain": noise.gain,
        "delegated": (record.delegated or 0) - (record.operators or 0),
    }
    return {title: (text, _bounded(numbers[title])) for title, text in texts.items()}


def _bounded(ratio: float | None) -> float:
    """As JSON can hold it. A NaN is as low as a ratio can be."""
    size = finite(ratio) or 0
    return size if ratio and ratio > 0 else -abs(size)


def _is_per_layer(name: str) -> bool:
    """Whether a name is like ``cache.layers[0].keys``: each layer adds one of these."""
    return "." in name and _LISTED_ATTRIBUTE.search(name) is not None


def _shapes(record: ModuleRecord, cells: Table[_Cell]) -> _Shapes:
    """(input set, inputs, outputs) of each set's first call. Set -1 has named dims."""
    firsts: dict[int, Call] = {}
    for call in record.calls:
        firsts.setdefault(call.input_set, call)
    shown = [(-1, record.calls[0]), *firsts.items()] if firsts else []
    return tuple(
        (
            input_set,
            cells.place(_cell(call.inputs, named=input_set < 0)),
            cells.place(_cell(call.outputs, named=input_set < 0)),
        )
        for input_set, call in shown
    )


def _cell(tensors: Sequence[TensorInfo], *, named: bool) -> _Cell:
    shown = [_tensor(tensor, named=named) for tensor in tensors[:TENSORS_IN_A_CELL]]
    return tuple(shown), len(tensors) - len(shown)


def _tensor(tensor: TensorInfo, *, named: bool) -> _Tensor:
    dims = tensor.dims if named else tuple(map(str, tensor.shape))
    return short_dtype(tensor.dtype), dims, tensor.proved


def _detail(record: ModuleRecord) -> Json:
    # The last call is always kept: if any call raised, it is that one.
    calls = record.calls[:-1][: CALLS_IN_DETAIL - 1] + record.calls[-1:]
    return {
        "note": record.note,
        "training": record.training,
        "aliases": record.aliases,
        "source": excerpt_data(record.source),
        "calls": [
            {
                "inputSet": call.input_set,
                "inputs": [_described(tensor) for tensor in call.inputs],
                "outputs": [_described(tensor) for tensor in call.outputs],
                "others": call.other_inputs,
                "raised": call.raised,
            }
            for call in calls
        ],
    }


def _described(tensor: TensorInfo) -> Json:
    low, high = tensor.min, tensor.max
    return {
        "name": tensor.name,
        "type": _tensor(tensor, named=True),
        "shape": tensor.shape,
        "device": tensor.device,
        "range": "" if low is None or high is None else f"{low:.3g} … {high:.3g}",
        "finite": tensor.finite,
    }
