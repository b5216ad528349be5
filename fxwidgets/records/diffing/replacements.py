"""Grouping removed nodes with the added nodes that do their work."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from fxwidgets.records.diffing.pairing import NONE, Gap, Pairing, Side


def find_replacements(pairing: Pairing) -> list[Gap]:
    """The places of each replacement's old and new nodes, in the new graph's order."""
    old, new = pairing.old, pairing.new
    removed, added = set(old.unpaired()), set(new.unpaired())
    found: list[Gap] = [([b], heirs) for b, heirs in pairing.descendants.items()]
    for b, a in _read_in_the_same_place(pairing):
        if b in removed and a in added:
            found.append((_feeding(old, b, removed), _feeding(new, a, added)))
    olds, news = _by_source(old, removed), _by_source(new, added)
    found += [(olds[source], news[source]) for source in olds.keys() & news.keys()]
    return sorted(found, key=lambda replacement: replacement[1][-1])


def _read_in_the_same_place(pairing: Pairing) -> Iterator[tuple[int, int]]:
    for a, b in enumerate(pairing.new.partner):
        if b != NONE and len(pairing.old.inputs[b]) == len(pairing.new.inputs[a]):
            yield from zip(pairing.old.inputs[b], pairing.new.inputs[a], strict=True)


def _feeding(side: Side, last: int, unclaimed: set[int]) -> list[int]:
    """Claim ``last`` and the unclaimed nodes that lead to it within its module."""
    module = side.nodes[last].module
    unclaimed.remove(last)
    group = [last]
    for place in group:
        for source in side.inputs[place]:
            if source in unclaimed and (
                module is None or side.nodes[source].module in (module, None)
            ):
                unclaimed.remove(source)
                group.append(source)
    return sorted(group)


def _by_source(side: Side, places: set[int]) -> dict[Hashable, list[int]]:
    """Nodes by the line and the module that made them, where a line is known."""
    groups = defaultdict(list)
    for place in sorted(places):
        node = side.nodes[place]
        if node.location is not None:
            groups[node.module, node.location].append(place)
    return dict(groups.items())
