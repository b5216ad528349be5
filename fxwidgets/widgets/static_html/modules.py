"""The module table, with repeated layers shown once."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from fxwidgets.records.modules import (
    ModuleRecord,
    ModuleTree,
    Status,
    TensorInfo,
    measured_columns,
    measures,
)
from fxwidgets.widgets.data.modules import looks_of, parents_of, status_style
from fxwidgets.widgets.static_html.markup import Markup, joined, left_out, table, tag
from fxwidgets.widgets.static_html.noise import noise_plot

MAX_MODULES = 40


class _Row(NamedTuple):
    record: ModuleRecord
    label: str
    depth: int


def modules_html(tree: ModuleTree, min_sqnr: float | None) -> Markup:
    """The culprits and their ancestors, then as many levels as fit."""
    rows = list(_rows(tree))

    def importance(place: int) -> tuple[bool, int]:
        row = rows[place]
        return row.record.status not in (Status.CULPRIT, Status.CONTAINS), row.depth

    kept = sorted(sorted(range(len(rows)), key=importance)[:MAX_MODULES])
    measured = measured_columns(tree)
    columns = ["module", "type", "input", "output", *measured, "status"]
    shown = table(columns, [_cells(rows[place], measured) for place in kept])
    rest = left_out(len(rows) - len(kept), "deeper row")
    return joined([noise_plot(tree, min_sqnr), shown, rest])


def _rows(tree: ModuleTree) -> Iterator[_Row]:
    parents = parents_of(tree)
    looks = looks_of(tree, parents)
    names = [record.path.rpartition(".")[2] for record in tree.records]
    children: dict[int, list[int]] = {}
    for place, parent in enumerate(parents):
        children.setdefault(parent, []).append(place)

    def runs(parent: int, depth: int) -> list[tuple[list[int], int]]:
        alike = groupby(
            children.get(parent, ()),
            lambda place: looks[place] if names[place].isdigit() else -1 - place,
        )
        return [(list(run), depth) for _, run in alike][::-1]

    pending = runs(-1, 0)
    while pending:
        (first, *rest), depth = pending.pop()
        repeats = f"–{names[rest[-1]]} ×{len(rest) + 1}" if rest else ""
        yield _Row(tree.records[first], (names[first] or "(root)") + repeats, depth)
        pending += runs(first, depth + 1)


def _cells(row: _Row, measured: list[str]) -> list[str]:
    record = row.record
    call = record.calls[0] if record.calls else None
    name = tag("code", "code", "\N{NO-BREAK SPACE}" * 2 * row.depth + row.label)
    status = f"{status_style(record.status)[0]} {record.status.value}".lstrip()
    is_culprit = record.status == Status.CULPRIT
    return [
        tag("b", "", name) if is_culprit else name,
        record.type,
        _shapes(call.inputs if call else ()),
        _shapes(call.outputs if call else ()),
        *(measures(record).get(title, "") for title in measured),
        tag("b", "removed", status) if is_culprit else status,
    ]


def _shapes(tensors: tuple[TensorInfo, ...]) -> Markup:
    if not tensors:
        return Markup()
    first = tensors[0]
    guessed = not first.proved and not all(dim.isdigit() for dim in first.dims)
    more = f" +{len(tensors) - 1}" if len(tensors) > 1 else ""
    text = tag("code", "code", f"{first}{more}")
    return tag("i", "", text, title="guessed dimensions") if guessed else text
