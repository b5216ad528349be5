"""Which nodes are searched, and which of them must stay together."""

import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from torch.fx import Node

from fxwidgets.compat.fx_nodes import label_of
from fxwidgets.eager.graphs import BoundGraph

NodeRef = str | int | Node
Unit = tuple[Node, ...]


@dataclass(frozen=True)
class Selection:
    """The caller's choice of nodes.

    Attributes:
        first: The position of the first node searched.
        last: The position of the last node searched.
    """

    first: int
    last: int
    skipped: frozenset[Node] = frozenset()
    groups: tuple[Unit, ...] = ()

    def holds(self, unit: Unit, bound: BoundGraph) -> bool:
        return any(self.first <= bound.position[node] <= self.last for node in unit)


def select(
    bound: BoundGraph,
    *,
    start: NodeRef | None = None,
    end: NodeRef | None = None,
    skip: Iterable[NodeRef] = (),
    groups: Iterable[Iterable[NodeRef]] = (),
) -> Selection:
    """Read the options of ``minimize`` that name nodes."""
    first = 0 if start is None else _position(bound, _find(bound, start, "start"), 1)
    last = len(bound.nodes) - 1
    if end is not None:
        last = _position(bound, _find(bound, end, "end"), -1)
        if last < first:
            raise ValueError(
                f"No node lies from start={start!r} to end={end!r}. Both are included, "
                "and start must not come after end."
            )
    skipped: set[Node] = set()
    for entry in [skip] if isinstance(skip, NodeRef) else skip:
        by_name = not isinstance(entry, str) or entry in bound.named
        same = [] if by_name else [n for n in bound.nodes if label_of(n) == entry]
        skipped.update(same or [_find(bound, entry, "skip")])
    units = []
    for group in groups:
        if isinstance(group, NodeRef):
            raise TypeError(
                f"groups holds {group!r}, where a collection of nodes was expected. "
                'Write groups=[("conv", "relu")].'
            )
        nodes = [_find(bound, entry, "groups") for entry in group]
        units.append(tuple(node for node in nodes if node in bound.position))
    return Selection(first, last, frozenset(skipped), tuple(units))


def units_of(
    bound: BoundGraph, multi_output: Collection[Node], groups: Iterable[Unit] = ()
) -> list[Unit]:
    """The graph's nodes in sets that stay together, in order of their first nodes.

    Args:
        multi_output: Nodes that return several tensors. Each keeps its ``getitem``s.
    """
    together = {node: [node] for node in bound.nodes}
    getitems = [(n.args[0], n) for n in bound.nodes if is_getitem(n, multi_output)]
    for first, *others in filter(None, (*getitems, *groups)):
        unit = together[first]  # type: ignore[index]
        for other in others:
            if (joining := together[other]) is not unit:  # type: ignore[index]
                unit += joining
                together.update(dict.fromkeys(joining, unit))
    distinct = {id(unit): unit for unit in together.values()}.values()
    return [tuple(sorted(unit, key=bound.position.__getitem__)) for unit in distinct]


def is_getitem(node: Node, multi_output: Collection[Node]) -> bool:
    """Whether it only takes one of the results of a node that has several."""
    if node.target not in (operator.getitem, getattr):
        return False
    return isinstance(node.args[0], Node) and node.args[0] in multi_output


def nodes_of(bound: BoundGraph, units: Iterable[Unit]) -> list[Node]:
    return sorted((n for unit in units for n in unit), key=bound.position.__getitem__)


def _find(bound: BoundGraph, wanted: NodeRef, option: str) -> Node:
    if isinstance(wanted, int):
        if not -len(bound.nodes) <= wanted < len(bound.nodes):
            raise ValueError(
                f"{option} has position {wanted}, but the graph has only "
                f"{len(bound.nodes)} nodes that compute something."
            )
        return bound.nodes[wanted]
    if not isinstance(wanted, str | Node):
        raise TypeError(
            f"{option} takes nodes, their names or their positions, not {wanted!r}."
        )
    name = wanted.name if isinstance(wanted, Node) else wanted
    if name not in bound.named:
        near = get_close_matches(name, bound.named)
        known = ", ".join(near or [node.name for node in bound.nodes[:8]])
        raise ValueError(
            f"{option} names {name!r}, which is no node of the graph. "
            f"{'The nearest are' if near else 'It begins with'}: {known}."
        )
    return bound.named[name]


def _position(bound: BoundGraph, node: Node, direction: int) -> int:
    """A node's position; for an input or output, that of the next node searched."""
    while node not in bound.position:
        node = node.next if direction > 0 else node.prev
        if node.op == "root":
            return len(bound.nodes) if direction > 0 else -1
    return bound.position[node]
