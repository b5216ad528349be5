"""One diff: its rows, its hunks and which of them repeat, and its operators."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from fxwidgets.records.collector import collector_paused
from fxwidgets.records.diffing.effects import heading_of, listed
from fxwidgets.records.diffing.links import Link, links_of, operators_of, short_operator
from fxwidgets.records.diffing.matching import diff_snapshots
from fxwidgets.records.diffs import DiffRow, GraphDiff, tally
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.passes import PassLog
from fxwidgets.widgets.data.encoding import Json, Table
from fxwidgets.widgets.data.nodes import NodeWriter, ShownGraph

PREVIEW_ROWS = 300

_NUMBER = re.compile(r"\d+")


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


@dataclass(frozen=True)
class ShownDiff:
    """The diff of a pass or a range of passes, with the graphs on its two sides."""

    diff: GraphDiff
    before: ShownGraph
    after: ShownGraph

    @staticmethod
    def of(log: PassLog, first: int, last: int) -> "ShownDiff":
        old, new = log[first].before, log[last].after
        diff = log[last].diff if first == last else diff_snapshots(old, new)
        sides = ShownGraph(log, first, "before"), ShownGraph(log, last, "after")
        return ShownDiff(diff, *sides)

    def hunks(self) -> list[Hunk]:
        patterns: Table[Hashable] = Table()
        found = []
        for start, end, module in self._runs():
            layerless, rows = _NUMBER.sub("*", module or ""), self.diff.rows[start:end]
            changes = (_pattern(row) for row in rows if not _is_rewired(row))
            pattern = patterns.place((layerless, *changes))
            found.append(Hunk(start, end, module, pattern))
        return found

    def title(self, hunk: Hunk) -> str:
        """What a hunk does, such as ``linear → permute, addmm``."""
        links = map(self._link, self.diff.rows[hunk.start : hunk.end])
        return heading_of({id(link): link for link in links}.values())

    def modules(self) -> set[str]:
        """Every module that a changed node comes from."""
        rows = [row for row in self.diff.rows if row.kind != "same"]
        old = self.before.modules(row.before for row in rows if row.before)
        new = self.after.modules(row.after for row in rows if row.after)
        return {module for module in old | new if module is not None}

    @cached_property
    def _links(self) -> tuple[dict[str, Link], dict[str, Link]]:
        links = links_of(self.diff)
        olds = {node.name: link for link in links for node in link.before}
        return olds, {node.name: link for link in links for node in link.after}

    def _link(self, row: DiffRow) -> Link:
        return self._links[row.after is not None][row.node.name]

    def _runs(self) -> Iterator[tuple[int, int, str | None]]:
        """Runs of changed rows. A rewired node joins the hunk that rewired it."""
        start, module, rows = None, None, self.diff.rows
        for index, row in enumerate(rows):
            here = None if row.kind == "same" else self._module(self._link(row))
            elsewhere = here != module and here is not None and not _is_rewired(row)
            if start is not None and (row.kind == "same" or elsewhere):
                yield start, index, module
                start = None
            if start is None and row.kind != "same":
                start, module = index, here
        if start is not None:
            yield start, len(rows), module

    def _module(self, link: Link) -> str | None:
        """One for all the rows of a replacement, so that they stay together."""
        if link.after:
            return self.after.module(link.after[-1])
        return self.before.module(link.before[-1])


def diff_preview(shown: ShownDiff, format_shape: Callable[[str], str]) -> Json:
    """Only the first rows, to show while a large diff loads."""
    diff = shown.diff
    nothing, rows = replace(diff.after, nodes=()), diff.rows[:PREVIEW_ROWS]
    start = GraphDiff(nothing, nothing, rows, diff.replacements[:PREVIEW_ROWS])
    data = diff_data(replace(shown, diff=start), format_shape)
    return data | {"tally": tally(diff), "partial": True}


@collector_paused()
def diff_data(shown: ShownDiff, format_shape: Callable[[str], str]) -> Json:
    diff, write = shown.diff, NodeWriter(format_shape)
    partners = {r.before.name: r.after.name for r in diff.rows if r.before and r.after}
    rows = [_row(row, shown, write, partners) for row in diff.rows]
    found = shown.hunks()
    firsts = {hunk.pattern: hunk for hunk in reversed(found)}
    replaced = Counter(
        (listed(operators_of(each.before)), listed(operators_of(each.after)))
        for each in diff.replacements
    )
    return {
        "rows": rows,
        "hunks": [[h.start, h.end, h.module, h.pattern] for h in found],
        "titles": [shown.title(firsts[pattern]) for pattern in sorted(firsts)],
        "tally": tally(diff),
        "operators": operator_counts(diff),
        "replacements": [[*pair, count] for pair, count in replaced.most_common()],
        **write.tables(),
    }


def operator_counts(diff: GraphDiff) -> list[tuple[str, int, int]]:
    """Each operator's count before and after, the largest change first."""
    before, after = _operators(diff.before), _operators(diff.after)
    counts = [(name, before[name], after[name]) for name in sorted(before | after)]
    return sorted(counts, key=lambda count: -abs(count[2] - count[1]))


def _row(
    row: DiffRow, shown: ShownDiff, write: NodeWriter, partners: Mapping[str, str]
) -> list[object]:
    """As ``Fx.DiffRow``. An unchanged node is sent once, as ``after``."""
    before = None if row.kind == "same" and row.before == row.after else row.before
    old = before and write(before, shown.before)
    new = row.after and write(row.after, shown.after)
    written: list[object] = [row.kind, old, new, row.aspects]
    if before and row.after and "inputs" in row.aspects:
        kept, labels = {*map(partners.get, before.inputs)}, shown.after.labels
        written.append([labels.get(n, n) for n in row.after.inputs if n not in kept])
    return written


def _pattern(row: DiffRow) -> Hashable:
    return row.kind, _node_pattern(row.before), _node_pattern(row.after)


def _node_pattern(node: GraphNode | None) -> Hashable:
    return node and (short_operator(node), node.arguments, node.shape, node.rule)


def _is_rewired(row: DiffRow) -> bool:
    return row.aspects == ("inputs",)


def _operators(snapshot: Snapshot) -> Counter[str]:
    return Counter(n.target for n in snapshot.nodes if n.opcode.startswith("call_"))
