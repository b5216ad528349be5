"""Grouping removed nodes with the added nodes that replace them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from fxwidgets.records.diffing.pairing import NONE, Gap, GraphSide, Pairing


def find_replacements(pairing: Pairing) -> list[Gap]:
    """The indices of each replacement's old and new nodes, in the new graph's order."""
    old, new = pairing.old, pairing.new
    removed, added = set(old.unpaired()), set(new.unpaired())
    found: list[Gap] = [*pairing.replaced]
    for b, a in _matching_arguments(pairing):
        if b in removed and a in added:
            group, made = _claim(old, b, removed), _claim(new, a, added)
            found.append((_with_fused(pairing, group, made, removed), made))
    olds, news = _by_source(old, removed), _by_source(new, added)
    found += [(olds[source], news[source]) for source in olds.keys() & news.keys()]
    return sorted(found, key=lambda replacement: replacement[1][-1])


def _matching_arguments(pairing: Pairing) -> Iterator[tuple[int, int]]:
    for a, b in enumerate(pairing.new.partner):
        if b != NONE and len(pairing.old.inputs[b]) == len(pairing.new.inputs[a]):
            yield from zip(pairing.old.inputs[b], pairing.new.inputs[a], strict=True)


def _claim(side: GraphSide, last: int, unclaimed: set[int]) -> list[int]:
    """Claim ``last`` and the unclaimed nodes that lead to it within its module."""
    module = side.nodes[last].module
    unclaimed.remove(last)
    group = [last]
    for index in group:
        for source in side.inputs[index]:
            if source in unclaimed and (
                module is None or side.nodes[source].module in (module, None)
            ):
                unclaimed.remove(source)
                group.append(source)
    return sorted(group)


def _with_fused(
    pairing: Pairing, olds: list[int], news: list[int], unclaimed: set[int]
) -> list[int]:
    """Also claim the nodes of other modules whose inputs the new nodes now read."""
    old, new = pairing.old, pairing.new
    read = {new.partner[i] for a in news for i in new.inputs[a] if i != NONE}
    read -= {NONE, *(i for b in olds for i in old.inputs[b])}
    for index in olds:
        for source in old.inputs[index]:
            if source in unclaimed and not read.isdisjoint(old.inputs[source]):
                unclaimed.remove(source)
                olds.append(source)
    return sorted(olds)


def _by_source(side: GraphSide, indices: set[int]) -> dict[Hashable, list[int]]:
    """Nodes by the line and the module that made them, where a line is known."""
    groups = defaultdict(list)
    for index in sorted(indices):
        node = side.nodes[index]
        if node.location is not None:
            groups[node.module, node.location].append(index)
    return dict(groups.items())
