"""What changed between two graphs, node by node."""

from dataclasses import dataclass
from typing import Literal

from fxwidgets.records.display import Displayable
from fxwidgets.records.graphs import GraphNode, Snapshot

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


@dataclass(frozen=True, slots=True)
class Replacement:
    """Removed nodes, and the added nodes that do their work."""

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
