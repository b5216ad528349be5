"""Building the diff of two snapshots from the pairing of their nodes."""

import re
from collections import defaultdict
from collections.abc import Iterator

from fxwidgets.records.collector import collector_paused
from fxwidgets.records.diffing.pairing import NONE, Gap, Pairing
from fxwidgets.records.diffing.replacements import find_replacements
from fxwidgets.records.diffs import Aspect, DiffRow, GraphDiff, Replacement
from fxwidgets.records.graphs import GraphNode, Snapshot

_SYMBOL = re.compile(r"(?<![\w.])(?:s|u|zuf|unk__)\d+(?![\w[])")


@collector_paused()
def diff_snapshots(before: Snapshot, after: Snapshot) -> GraphDiff:
    """What changed from one graph to the other. Renaming is no change."""
    if before is after:
        same = tuple(DiffRow("same", node, node) for node in after.nodes)
        return GraphDiff(before, after, same)
    pairing = Pairing(before, after)
    groups = find_replacements(pairing)
    old, new = before.nodes, after.nodes
    replacements = tuple(
        Replacement(tuple(old[b] for b in olds), tuple(new[a] for a in news))
        for olds, news in groups
    )
    return GraphDiff(before, after, tuple(_rows(pairing, groups)), replacements)


def _rows(pairing: Pairing, replacements: list[Gap]) -> Iterator[DiffRow]:
    old, new = pairing.old, pairing.new
    in_place = dict(pairing.anchors())
    removed = _removed_by_index(pairing, in_place, replacements)
    renamed = _symbols(old.nodes) ^ _symbols(new.nodes)
    for a, node in enumerate(new.nodes):
        for b in removed.get(a, ()):
            yield DiffRow("removed", old.nodes[b], None)
        if (b := new.partner[a]) == NONE:
            yield DiffRow("added", None, node)
        elif aspects := tuple(_aspects(pairing, b, a, renamed)):
            yield DiffRow("changed", old.nodes[b], node, aspects)
        else:
            yield DiffRow("same" if b in in_place else "moved", old.nodes[b], node)
    for b in removed.get(len(new.nodes), ()):
        yield DiffRow("removed", old.nodes[b], None)


def _removed_by_index(
    pairing: Pairing, in_place: dict[int, int], replacements: list[Gap]
) -> dict[int, list[int]]:
    """The removed nodes to list just before each index of the new graph."""
    replaced = {b: news[0] for olds, news in replacements for b in olds}
    ends = {b: news[-1] for olds, news in replacements for b in olds}
    removed = defaultdict(list)
    following = 0
    for b, partner in enumerate(pairing.old.partner):
        if b in in_place:
            following = partner + 1
        elif b in replaced:
            removed[replaced[b]].append(b)
            following = ends[b] + 1
        elif partner == NONE:
            removed[following].append(b)
    return removed


def _aspects(pairing: Pairing, b: int, a: int, renamed: set[str]) -> Iterator[Aspect]:
    one, other = pairing.old.nodes[b], pairing.new.nodes[a]
    if pairing.old.loose[b] != pairing.new.loose[a]:
        yield "operator"
    if one.arguments != other.arguments:
        yield "arguments"
    if not pairing.reads_the_same(b, a):
        yield "inputs"
    # A shape that has only become known, or unknown, has not changed.
    if one.shape != other.shape and one.shape and other.shape:
        old_types, old_sizes = _parts(one.shape, renamed)
        types, sizes = _parts(other.shape, renamed)
        if old_sizes != sizes:
            yield "shape"
        if old_types != types:
            yield "dtype"


def _symbols(nodes: tuple[GraphNode, ...]) -> set[str]:
    """The symbols of dynamic sizes, which another trace may name differently."""
    return {*_SYMBOL.findall(" ".join({node.shape for node in nodes}))}


def _parts(shape: str, renamed: set[str]) -> tuple[list[str], list[str]]:
    """``(f32[2], i64[3])`` as its dtypes and its sizes."""
    shape = _SYMBOL.sub(lambda found: "?" if found[0] in renamed else found[0], shape)
    tensors = [text.partition("[") for text in shape.split("]")]
    return [t[0] for t in tensors], [t[2] for t in tensors]
