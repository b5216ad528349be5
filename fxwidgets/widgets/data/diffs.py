"""One diff: its rows, its hunks and which of them repeat, and its operators."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from fxwidgets.records.collector import collector_paused
from fxwidgets.records.diffs import DiffRow, GraphDiff, tally
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.source import Location
from fxwidgets.widgets.data.encoding import Json, Table
from fxwidgets.widgets.data.source import line_data

PREVIEW_ROWS = 300

_NUMBER = re.compile(r"\d+")
_OPERATORS_IN_A_TITLE = 4
_NOT_OPERATORS = {"placeholder": "input", "get_attr": "constant", "output": "output"}


@dataclass(frozen=True, slots=True)
class Hunk:
    """Consecutive changed rows of one module.

    Attributes:
        pattern: Shared by the hunks that make the same change in different layers.
    """

    start: int
    end: int
    module: str | None
    pattern: int


class NodeWriter:
    """Writes nodes as arrays, with their modules and source lines in tables."""

    def __init__(self, format_shape: Callable[[str], str] = str) -> None:
        self._format_shape = format_shape
        self._modules: Table[str | None] = Table()
        self._lines: Table[Location | None] = Table()

    def __call__(self, node: GraphNode) -> list[object]:
        return [
            node.name,
            node.opcode,
            node.target,
            node.args,
            self._format_shape(node.shape),
            self._modules.place(node.module),
            self._lines.place(node.location),
            node.scope,
        ]

    def tables(self) -> Json:
        lines = [line_data(line) for line in self._lines.values]
        return {"modules": self._modules.values, "lines": lines}


def diff_preview(diff: GraphDiff, format_shape: Callable[[str], str]) -> Json:
    """Only the first rows, to show while a large diff loads."""
    nothing = replace(diff.after, nodes=())
    start = GraphDiff(nothing, nothing, diff.rows[:PREVIEW_ROWS])
    return diff_data(start, format_shape) | {"tally": tally(diff), "partial": True}


@collector_paused()
def diff_data(diff: GraphDiff, format_shape: Callable[[str], str]) -> Json:
    write = NodeWriter(format_shape)
    rows = [_row(row, write) for row in diff.rows]
    found = hunks(diff)
    titles: dict[int, str] = {}
    for hunk in found:
        if hunk.pattern not in titles:
            titles[hunk.pattern] = hunk_title(diff.rows[hunk.start : hunk.end])
    replaced = Counter((_listed(r.before), _listed(r.after)) for r in diff.replacements)
    return {
        "rows": rows,
        "hunks": [[h.start, h.end, h.module, h.pattern] for h in found],
        "titles": list(titles.values()),
        "tally": tally(diff),
        "operators": operator_counts(diff),
        "replacements": [[*pair, count] for pair, count in replaced.most_common()],
        **write.tables(),
    }


def hunks(diff: GraphDiff) -> list[Hunk]:
    patterns: Table[Hashable] = Table()
    found = []
    for start, end, module in _runs(diff.rows):
        layerless = _NUMBER.sub("*", module or "")
        changes = (_pattern(r) for r in diff.rows[start:end] if not _is_rewired(r))
        found.append(Hunk(start, end, module, patterns.place((layerless, *changes))))
    return found


def hunk_title(rows: Iterable[DiffRow]) -> str:
    """What a hunk does, such as ``linear → permute, addmm``."""
    kinds: dict[str, list[GraphNode]] = {}
    for row in rows:
        if row.before and row.after and "operator" in row.aspects:
            kinds.setdefault("removed", []).append(row.before)
            kinds.setdefault("added", []).append(row.after)
        else:
            kind = "rewired" if _is_rewired(row) else row.kind
            kinds.setdefault(kind, []).append(row.node)
    if "removed" in kinds and "added" in kinds:
        old, new = _listed(kinds["removed"]), _listed(kinds["added"])
        return f"changed {new}" if old == new else f"{old} → {new}"
    main = min(kinds, key=lambda kind: kind == "rewired")
    return f"{main} {_listed(kinds[main])}"


def operator_counts(diff: GraphDiff) -> list[tuple[str, int, int]]:
    """Each operator's count before and after, the largest change first."""
    before, after = _operators(diff.before), _operators(diff.after)
    counts = [(name, before[name], after[name]) for name in sorted(before | after)]
    return sorted(counts, key=lambda count: -abs(count[2] - count[1]))


def short_operator(node: GraphNode) -> str:
    """``aten.linear.default`` as ``linear``."""
    return _NOT_OPERATORS.get(node.opcode) or _short_target(node.target)


@lru_cache(maxsize=4096)
def _short_target(target: str) -> str:
    if target.startswith(("aten.", "prims.")):
        return target.split(".")[1]
    return target.removesuffix(".default")


def _row(row: DiffRow, write: NodeWriter) -> list[object]:
    """[kind, before, after, aspects]. An unchanged node is sent once, as ``after``."""
    before = None if row.kind == "same" and row.before == row.after else row.before
    old, new = before and write(before), row.after and write(row.after)
    return [row.kind, old, new, row.aspects]


def _runs(rows: tuple[DiffRow, ...]) -> Iterator[tuple[int, int, str | None]]:
    """Runs of changed rows. A rewired node joins the hunk that caused its rewiring."""
    start, module = None, None
    for index, row in enumerate(rows):
        here = row.node.module
        elsewhere = here != module and here is not None and not _is_rewired(row)
        if start is not None and (row.kind == "same" or elsewhere):
            yield start, index, module
            start = None
        if start is None and row.kind != "same":
            start, module = index, here
    if start is not None:
        yield start, len(rows), module


def _pattern(row: DiffRow) -> Hashable:
    return row.kind, _node_pattern(row.before), _node_pattern(row.after)


def _node_pattern(node: GraphNode | None) -> Hashable:
    return node and (short_operator(node), node.arguments, node.shape)


def _is_rewired(row: DiffRow) -> bool:
    return row.aspects == ("inputs",)


def _operators(snapshot: Snapshot) -> Counter[str]:
    return Counter(n.target for n in snapshot.nodes if n.opcode.startswith("call_"))


def _listed(nodes: Iterable[GraphNode]) -> str:
    names = list(dict.fromkeys(map(short_operator, nodes)))
    rest = len(names) - _OPERATORS_IN_A_TITLE
    return ", ".join(names[:_OPERATORS_IN_A_TITLE]) + (f", +{rest}" if rest > 0 else "")
