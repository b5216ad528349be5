"""Carrying each node's modules and lines through the passes of a pipeline.

A node's own metadata is not enough. A fused node has that of only one of its sources,
and a node that a user's pass adds may have none.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from fxwidgets.records.diffing.links import (
    Link,
    is_call,
    is_size,
    links_of,
    short_operator,
)
from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.graphs import GraphNode
from fxwidgets.records.passes import PassLog
from fxwidgets.records.source import Location

Side = Literal["before", "after"]


class NodeSource(NamedTuple):
    """A module and a line that a node comes from."""

    module: str | None
    location: Location | None


UNKNOWN = NodeSource(None, None)

Sources = Mapping[str, tuple[NodeSource, ...]]
"""The sources of a graph's nodes, the main one first, where they are not their own."""


def sources_of(node: GraphNode, known: Sources) -> tuple[NodeSource, ...]:
    return known.get(node.name) or (NodeSource(node.module, node.location),)


class Lineage:
    """The links and sources at each childless pass of a log, worked out on demand."""

    def __init__(self, log: PassLog) -> None:
        self.records, self.leaves = log.records, log.leaves()
        self._sources: list[Sources] = []  # After each leaf so far.

    def begins(self, place: int) -> bool:
        """Whether that leaf is given a graph that no recorded pass made."""
        given = self.records[self.leaves[place]].before
        latest = self.records[self.leaves[place - 1]].after if place else None
        return given is not latest and given != latest

    def place(self, index: int, side: Side) -> int:
        """How many leaves have run before or after any pass."""
        if side == "before":
            return bisect_left(self.leaves, index)
        depth, end = self.records[index].depth, index + 1
        while end < len(self.records) and self.records[end].depth > depth:
            end += 1
        return bisect_left(self.leaves, end)

    def sources(self, index: int, side: Side) -> Sources:
        """Those of the graph before or after any pass."""
        if side == "before":
            return self._before(self.place(index, side))
        record, place = self.records[index], self.place(index, side) - 1
        is_undone = self.records[self.leaves[place]].after is not record.after
        if record.error and is_undone:
            return self.sources(index, "before")
        return self._after(place)

    def _before(self, place: int) -> Sources:
        return {} if self.begins(place) else self._after(place - 1)

    def _after(self, place: int) -> Sources:
        while (done := len(self._sources)) <= place:
            record, earlier = self.records[self.leaves[done]], self._before(done)
            if record.before is not record.after and record.before.nodes:
                earlier = _carried(earlier, record.diff)
            self._sources.append(earlier)
        return self._sources[place]


def lineage_of(log: PassLog) -> Lineage:
    """The log's lineage, which it keeps for as long as it has the same records."""
    kept: Lineage | None = vars(log).get("_lineage")
    if kept is None or kept.records is not log.records:
        kept = vars(log)["_lineage"] = Lineage(log)
    return kept


def _carried(earlier: Sources, diff: GraphDiff) -> Sources:
    links, graph = _with_absorbed(links_of(diff), diff), diff.after
    gone = {node.name for link in links for node in link.before} if earlier else ()
    found = {name: each for name, each in earlier.items() if name not in gone}
    for link in links:
        if _keeps_metadata(link) and link.before[0].name not in earlier:
            continue
        for node in filter(is_call, link.after):
            sources = _once(_linked_sources(node, link, earlier))
            if sources and sources != sources_of(node, {}):
                found[node.name] = sources
    added = (link.after[0] for link in links if link.kind == "added")
    unknown = {n.name for n in added if is_call(n) and sources_of(n, {}) == (UNKNOWN,)}
    for reader in reversed(graph.nodes) if unknown else ():
        if (main := sources_of(reader, found)[0]) != UNKNOWN:
            found |= dict.fromkeys(unknown.intersection(reader.inputs), (main,))
    return found


def _keeps_metadata(link: Link) -> bool:
    """Whether each new node has that of the only old one, as nearly all do."""
    if len(link.before) != 1:
        return False
    (old,) = link.before
    return all(
        n.location is old.location and n.module == old.module for n in link.after
    )


def _with_absorbed(links: list[Link], diff: GraphDiff) -> list[Link]:
    """Add to a rewired node each former input whose weights went into new nodes."""
    added = (link.after[0] for link in links if link.kind == "added")
    taken = {name for node in added for name in node.inputs}
    if not taken:
        return links
    olds = {node.name: node for node in diff.before.nodes}
    read = {name for node in diff.after.nodes for name in node.inputs}

    def is_absorbed(name: str) -> bool:
        inputs = olds[name].inputs if name in olds and name not in read else ()
        return any(i in taken and olds[i].opcode == "get_attr" for i in inputs)

    def widened(link: Link) -> Link:
        former = link.before[0].inputs if link.kind in ("rewired", "changed") else ()
        absorbed = [olds[name] for name in former if is_absorbed(name)]
        return link._replace(before=(*absorbed, *link.before)) if absorbed else link

    return [*map(widened, links)]


def _linked_sources(
    node: GraphNode, link: Link, earlier: Sources
) -> Iterator[NodeSource]:
    # Torch gives a node that reads a size the metadata of any node near it.
    olds = [n for n in link.before if is_call(n) and not is_size(n)]
    own = NodeSource(node.module, node.location)
    is_sole = sum(map(is_call, link.after)) == 1
    is_fused = len(olds) > 1 and bool(is_sole or link.rule)
    if own.location and not is_fused:
        # It has the metadata of the node that it comes from, which may be a fused one.
        olds = [old for old in olds if own == NodeSource(old.module, old.location)][-1:]
    # The last one's result is now this one's. But a fused `Conv` is the convolution's.
    olds.sort(key=lambda old: short_operator(old) == short_operator(node))
    for old in reversed(olds):
        yield from sources_of(old, earlier)


def _once(sources: Iterable[NodeSource]) -> tuple[NodeSource, ...]:
    return (*dict.fromkeys(source for source in sources if source != UNKNOWN),)
