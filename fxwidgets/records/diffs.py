"""What changed between two graphs, node by node."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fxwidgets.records.display import Displayable
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.tables import DataFrame, frame

MAX_PRINTED_LINES = 200

RowKind = Literal["same", "added", "removed", "changed", "moved"]
Aspect = Literal["operator", "arguments", "inputs", "shape", "dtype"]


@dataclass(frozen=True, slots=True)
class DiffRow:
    """A node on one side, or a node and its match on the other.

    Attributes:
        aspects: What differs in a ``changed`` row. ``inputs`` means rewired.
    """

    kind: RowKind
    before: GraphNode | None
    after: GraphNode | None
    aspects: tuple[Aspect, ...] = ()

    @property
    def node(self) -> GraphNode:
        """The node after the change, or before it if it was removed."""
        node = self.after or self.before
        assert node is not None
        return node

    def lines(self) -> list[str]:
        """The row in a unified diff."""
        if self.kind == "moved":
            return [f"~{self.after}"]
        # A rewired node prints the same if its new input has the old one's name.
        if self.kind == "same" or str(self.before) == str(self.after):
            return [f" {self.after}"]
        sides = (("-", self.before), ("+", self.after))
        return [f"{sign}{node}" for sign, node in sides if node]


@dataclass(frozen=True, slots=True)
class Replacement:
    """Removed nodes, and the added nodes that replace them."""

    before: tuple[GraphNode, ...]
    after: tuple[GraphNode, ...]


@dataclass(frozen=True, repr=False)
class GraphDiff(Displayable):
    """The difference between two graphs. It is false when nothing changed.

    Attributes:
        rows: Every node of both graphs once, in the order of ``after``, with removed
            nodes just before what replaced or followed them.
    """

    before: Snapshot
    after: Snapshot
    rows: tuple[DiffRow, ...]
    replacements: tuple[Replacement, ...] = ()

    @property
    def added(self) -> list[GraphNode]:
        return [row.after for row in self.rows if row.after and not row.before]

    @property
    def removed(self) -> list[GraphNode]:
        return [row.before for row in self.rows if row.before and not row.after]

    @property
    def changed(self) -> list[DiffRow]:
        return [row for row in self.rows if row.kind == "changed"]

    @property
    def moved(self) -> list[DiffRow]:
        return [row for row in self.rows if row.kind == "moved"]

    def __bool__(self) -> bool:
        return any(row.kind != "same" for row in self.rows)

    def summary(self) -> str:
        """Such as ``2 added, 1 removed``."""
        parts = [f"{count:,} {kind}" for kind, count in tally(self).items() if count]
        return ", ".join(parts) or "no change"

    def unified(self, *, context: int | None = 3) -> str:
        """The diff as text, one node a line; empty if nothing changed.

        Lines start with ``-``, ``+``, or ``~`` for a node that only moved. Unchanged
        nodes are shown under their new names.

        Args:
            context: How many unchanged nodes to show around each change. ``None``
                shows the whole graph.
        """
        if context is not None and context < 0:
            raise ValueError(f"context must be zero or more, or None, not {context}.")
        lines = []
        done, old, new = 0, 1, 1
        for start, end in _hunks(self.rows, context):
            old, new = old + start - done, new + start - done
            rows = self.rows[start:end]
            olds = sum(row.before is not None for row in rows)
            news = sum(row.after is not None for row in rows)
            module = next(row.node.module for row in rows if row.kind != "same")
            lines.append(f"@@ -{old},{olds} +{new},{news} @@ {module or ''}".rstrip())
            lines += [line for row in rows for line in row.lines()]
            done, old, new = end, old + olds, new + news
        return "\n".join(["--- before", "+++ after", *lines]) if lines else ""

    def to_frame(self) -> DataFrame:
        """A row for each node that was added, removed, changed or moved."""
        columns = ["change", "aspects", "before", "after", "module", "location"]
        return frame(columns, (_cells(row) for row in self.rows if row.kind != "same"))

    def __str__(self) -> str:
        lines = self.unified().splitlines()[2:]
        if (rest := len(lines) - MAX_PRINTED_LINES) > 0:
            lines[MAX_PRINTED_LINES:] = [f"… {rest:,} more lines; see unified()"]
        sizes = f"{len(self.before):,} → {len(self.after):,} nodes"
        return "\n".join([f"{sizes}: {self.summary()}", *lines])


def tally(diff: GraphDiff) -> dict[str, int]:
    """The number of rows of each kind of change."""
    counts: Counter[str] = Counter(row.kind for row in diff.rows)
    return {kind: counts[kind] for kind in ("added", "removed", "changed", "moved")}


def _hunks(rows: Sequence[DiffRow], context: int | None) -> list[tuple[int, int]]:
    """The ranges of rows that lie within ``context`` rows of a change."""
    reach = len(rows) if context is None else context
    ranges: list[tuple[int, int]] = []
    for index, row in enumerate(rows):
        if row.kind != "same":
            start = max(0, index - reach)
            if ranges and start <= ranges[-1][1]:
                start, _ = ranges.pop()
            ranges.append((start, min(len(rows), index + reach + 1)))
    return ranges


def _cells(row: DiffRow) -> tuple[object, ...]:
    shown = (row.before, row.after, row.node.location)
    before, after, location = (value and str(value) for value in shown)
    return row.kind, ", ".join(row.aspects), before, after, row.node.module, location
