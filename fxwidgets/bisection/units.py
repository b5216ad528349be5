"""Which nodes are searched, and which of them may not be parted."""

import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from torch.fx import Node

from fxwidgets.compat.fx_nodes import label_of
from fxwidgets.tracing.graphs import Subject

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

    def holds(self, unit: Unit, subject: Subject) -> bool:
        return any(self.first <= subject.position[node] <= self.last for node in unit)


def select(
    subject: Subject,
    *,
    start: NodeRef | None = None,
    end: NodeRef | None = None,
    skip: Iterable[NodeRef] = (),
    groups: Iterable[Iterable[NodeRef]] = (),
) -> Selection:
    """Read the options of ``minimize`` that name nodes."""
    first = 0 if start is None else _place(subject, _find(subject, start, "start"), 1)
    last = len(subject.nodes) - 1
    if end is not None:
        last = _place(subject, _find(subject, end, "end"), -1)
        if last < first:
            raise ValueError(
                f"No node lies from start={start!r} to end={end!r}. Both are included, "
                "and start must not come after end."
            )
    skipped: set[Node] = set()
    for entry in [skip] if isinstance(skip, NodeRef) else skip:
        by_name = not isinstance(entry, str) or entry in subject.named
        same = [] if by_name else [n for n in subject.nodes if label_of(n) == entry]
        skipped.update(same or [_find(subject, entry, "skip")])
    units = []
    for group in groups:
        if isinstance(group, NodeRef):
            raise TypeError(
                f"groups holds {group!r}, where a collection of nodes was expected. "
                'Write groups=[("conv", "relu")].'
            )
        nodes = [_find(subject, entry, "groups") for entry in group]
        units.append(tuple(node for node in nodes if node in subject.position))
    return Selection(first, last, frozenset(skipped), tuple(units))


def units_of(
    subject: Subject, plural: Collection[Node], groups: Iterable[Unit] = ()
) -> list[Unit]:
    """The graph's nodes in sets that stay together, in order of their first nodes.

    Args:
        plural: The nodes that return several tensors. Each keeps its ``getitem``s.
    """
    together = {node: [node] for node in subject.nodes}
    picks = [(n.args[0], n) for n in subject.nodes if is_pick(n, plural)]
    for first, *others in filter(None, (*picks, *groups)):
        unit = together[first]  # type: ignore[index]
        for other in others:
            if (joining := together[other]) is not unit:  # type: ignore[index]
                unit += joining
                together.update(dict.fromkeys(joining, unit))
    distinct = {id(unit): unit for unit in together.values()}.values()
    return [tuple(sorted(unit, key=subject.position.__getitem__)) for unit in distinct]


def is_pick(node: Node, plural: Collection[Node]) -> bool:
    """Whether it only takes one of the results of a node that has several."""
    if node.target not in (operator.getitem, getattr):
        return False
    return isinstance(node.args[0], Node) and node.args[0] in plural


def nodes_of(subject: Subject, units: Iterable[Unit]) -> list[Node]:
    return sorted((n for unit in units for n in unit), key=subject.position.__getitem__)


def _find(subject: Subject, wanted: NodeRef, option: str) -> Node:
    if isinstance(wanted, int):
        if not -len(subject.nodes) <= wanted < len(subject.nodes):
            raise ValueError(
                f"{option} has position {wanted}, but the graph has only "
                f"{len(subject.nodes)} nodes that compute something."
            )
        return subject.nodes[wanted]
    if not isinstance(wanted, str | Node):
        raise TypeError(
            f"{option} takes nodes, their names or their positions, not {wanted!r}."
        )
    name = wanted.name if isinstance(wanted, Node) else wanted
    if name not in subject.named:
        near = get_close_matches(name, subject.named)
        known = ", ".join(near or [node.name for node in subject.nodes[:8]])
        raise ValueError(
            f"{option} names {name!r}, which is no node of the graph. "
            f"{'The nearest are' if near else 'It begins with'}: {known}."
        )
    return subject.named[name]


def _place(subject: Subject, node: Node, direction: int) -> int:
    """A node's position; for an input or output, that of the next node searched."""
    while node not in subject.position:
        node = node.next if direction > 0 else node.prev
        if node.op == "root":
            return len(subject.nodes) if direction > 0 else -1
    return subject.position[node]
