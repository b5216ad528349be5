"""Deciding which node of one graph is which node of another.

The surest evidence goes first: being one live node, then provenance, then data flow,
then order, and names last, since a retrace gives the same names to other nodes. Each
rule takes time in proportion to the graphs, and sees only what earlier ones left.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from operator import lt

from rapidfuzz.distance import Indel, Levenshtein

from fxwidgets.records.graphs import GraphNode, Snapshot

NONE = -1

# Aligning two runs exactly takes a bit of memory for each pair of their nodes.
_MAX_EXACT_ALIGNMENT = 4_000_000

Gap = tuple[list[int], list[int]]


class Side:
    """One of the two graphs, with nodes known by their places.

    Attributes:
        inputs: For each node, the places of those it reads; ``NONE`` for a stray name.
        partner: For each node, the place of its match in the other graph.
        free: Whether a rule may still pair the node.
        exact: A number that nodes share if they do the same thing to their inputs.
        loose: A number that nodes share if they have the same operator.
    """

    def __init__(self, snapshot: Snapshot, labels: dict[Hashable, int]) -> None:
        self.nodes = snapshot.nodes
        self.places = {node.name: place for place, node in enumerate(self.nodes)}
        find = self.places.get
        self.inputs = [tuple([find(i, NONE) for i in n.inputs]) for n in self.nodes]
        self.partner = [NONE] * len(self.nodes)
        self.free = [True] * len(self.nodes)
        label = labels.setdefault
        self.loose = [label(operator_of(node), len(labels)) for node in self.nodes]
        self.exact = [
            label((operator, node.arguments), len(labels))
            for operator, node in zip(self.loose, self.nodes, strict=True)
        ]

    def unpaired(self, start: int = 0, end: int | None = None) -> list[int]:
        places = range(start, len(self.nodes) if end is None else end)
        return [place for place in places if self.free[place]]

    def call(self, place: int, labels: Sequence[int]) -> tuple[int, ...]:
        """What a node does to which nodes.

        An unpaired leaf, such as a weight, has only its readers to tell it apart. So
        it stands for any leaf of its kind, by a negative number.
        """
        inputs, free = self.inputs, self.free
        tokens = [
            i if i == NONE or inputs[i] or not free[i] else NONE - 1 - self.exact[i]
            for i in inputs[place]
        ]
        return labels[place], *tokens


class Pairing:
    """The matching of two graphs' nodes, made on construction.

    Attributes:
        descendants: For each node that provenance says was replaced, by which.
    """

    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        labels: dict[Hashable, int] = {}
        self.old, self.new = Side(before, labels), Side(after, labels)
        self.descendants: dict[int, list[int]] = {}
        if self._by_position():
            return
        self._by_identity()
        if before.dialect == "fx":
            self._by_provenance(translated=after.dialect != "fx")
        self._inputs_and_outputs()
        for rule in self._structural_rules():
            if any(self.old.free) and any(self.new.free):
                rule()

    def anchors(self) -> list[tuple[int, int]]:
        """The most pairs that are in the same order on both sides; the rest moved."""
        pairs = [(b, a) for a, b in enumerate(self.new.partner) if b != NONE]
        return [pairs[i] for i in _longest_rise([b for b, _ in pairs])]

    def reads_the_same(self, b: int, a: int) -> bool:
        """Whether two nodes read each other's matches, in the same order."""
        partner = self.old.partner
        matches = [i if i == NONE else partner[i] for i in self.old.inputs[b]]
        return matches == [*self.new.inputs[a]]

    def _pair(self, b: int, a: int) -> bool:
        if b == NONE or a == NONE or not (self.old.free[b] and self.new.free[a]):
            return False
        self.old.partner[b], self.new.partner[a] = a, b
        self.old.free[b] = self.new.free[a] = False
        return True

    def _by_position(self) -> bool:
        """Graphs that differ at most in names and shapes need no search."""
        if (self.old.exact, self.old.inputs) != (self.new.exact, self.new.inputs):
            return False
        for place in range(len(self.old.nodes)):
            self._pair(place, place)
        return True

    def _by_identity(self) -> None:
        places = {n.identity: b for b, n in enumerate(self.old.nodes) if n.identity}
        for a, node in enumerate(self.new.nodes):
            if node.identity in places:
                self._pair(places[node.identity], a)

    def _by_provenance(self, *, translated: bool) -> None:
        old, new = self.old, self.new
        for b, heirs in self._heirs(translated=translated).items():
            same = [a for a in heirs if new.loose[a] == old.loose[b]]
            if same or (len(heirs) == 1 and not translated):
                self._pair(b, (same or heirs)[-1])
                continue
            self.descendants[b] = heirs
            old.free[b] = False
            for a in heirs:
                new.free[a] = False

    def _heirs(self, *, translated: bool) -> dict[int, list[int]]:
        """The new nodes that name each old node as their origin."""
        old = self.old
        # A name alone could be of any earlier graph; with its own origins it cannot.
        places = {
            (node.name, *(() if translated else node.origins)): b
            for b, node in enumerate(old.nodes)
        }
        inherited = set() if translated else {node.origins for node in old.nodes}
        heirs = defaultdict(list)
        for a in self.new.unpaired():
            node = self.new.nodes[a]
            if node.origins in inherited:
                continue
            line = node.origins
            while line and line not in places:
                line = line[1:]
            b = places.get(line, NONE)
            if b != NONE and old.free[b] and _may_be_kin(old.nodes[b], node):
                heirs[b].append(a)
        return heirs

    def _inputs_and_outputs(self) -> None:
        """Pair each graph's outputs, and its inputs if they are the same arguments."""
        olds, news = _interface(self.old), _interface(self.new)
        for key in olds.keys() & news.keys():
            if len(olds[key]) != len(news[key]):
                continue
            names = [self.old.nodes[b].name for b in olds[key]]
            places = [self.new.places.get(name, NONE) for name in names]
            reordered = sorted(places) == news[key]
            for b, a in zip(olds[key], places if reordered else news[key], strict=True):
                self._pair(b, a)

    def _structural_rules(self) -> Iterator[Callable[[], None]]:
        """Nodes that do the same go first, then those with the same operator."""
        exact = self.old.exact, self.new.exact
        for labels in (exact, (self.old.loose, self.new.loose)):
            yield partial(self._downstream, *labels)
            yield partial(self._upstream, *labels)
            yield partial(self._in_order, *labels, leaves=False)
            yield partial(self._upstream, *labels)
        yield partial(self._by_name, leaves=True)
        yield self._leaves_in_order
        yield self._one_for_one
        yield partial(self._by_name, leaves=False)
        yield partial(self._upstream, *exact)

    def _downstream(self, old_labels: list[int], new_labels: list[int]) -> None:
        """Pair nodes that do the same to paired nodes, if both sides have as many."""
        olds, news = _by_call(self.old, old_labels), _by_call(self.new, new_labels)
        partner = self.new.partner
        for (label, *tokens), group in news.items():
            call = (label, *(partner[t] if t > NONE else t for t in tokens))
            if len(olds.get(call, ())) == len(group):
                for b, a in zip(olds[call], group, strict=True):
                    self._pair(b, a)

    def _upstream(self, old_labels: list[int], new_labels: list[int]) -> None:
        """Pair like nodes that paired nodes read in the same place."""
        old, new = self.old, self.new
        for a in reversed(range(len(new.nodes))):
            b, news = new.partner[a], new.inputs[a]
            if b != NONE and len(old.inputs[b]) == len(news):
                for place, j in enumerate(news):
                    i = old.inputs[b][place]
                    if new.free[j] and old_labels[i] == new_labels[j]:
                        self._pair(i, j)

    def _in_order(
        self, old_labels: list[int], new_labels: list[int], *, leaves: bool
    ) -> None:
        """Pair the longest common subsequence of like nodes in each gap."""
        for olds, news in self._gaps(leaves=leaves):
            one, other = [old_labels[b] for b in olds], [new_labels[a] for a in news]
            if len(one) * len(other) <= _MAX_EXACT_ALIGNMENT:
                edits = Indel.opcodes(one, other)
            else:
                edits = Levenshtein.opcodes(one, other, score_hint=64)
            for block in edits.as_matching_blocks():
                for offset in range(block.size):
                    self._pair(olds[block.a + offset], news[block.b + offset])

    def _leaves_in_order(self) -> None:
        """With no paired reader to go by, leaves must at least have the same shape."""
        old, new = (
            [hash((side.exact[i], node.shape)) for i, node in enumerate(side.nodes)]
            for side in (self.old, self.new)
        )
        self._in_order(old, new, leaves=True)

    def _one_for_one(self) -> None:
        """Pair unlike nodes that stand in the same place and read the same inputs."""
        for olds, news in self._gaps(leaves=False):
            if len(olds) == len(news):
                for b, a in zip(olds, news, strict=True):
                    if self.reads_the_same(b, a):
                        self._pair(b, a)

    def _by_name(self, *, leaves: bool) -> None:
        old, new = self.old, self.new
        for a in new.unpaired():
            b = old.places.get(new.nodes[a].name, NONE)
            if b == NONE or leaves == bool(new.inputs[a]):
                continue
            if old.loose[b] == new.loose[a] or self.reads_the_same(b, a):
                self._pair(b, a)

    def _gaps(self, *, leaves: bool) -> Iterator[Gap]:
        """The unpaired leaves, or other nodes, between each anchor and the next."""
        old, new = self.old, self.new
        last_b = last_a = NONE
        for b, a in [*self.anchors(), (len(old.nodes), len(new.nodes))]:
            if b - last_b > 1 and a - last_a > 1:
                olds, news = old.unpaired(last_b + 1, b), new.unpaired(last_a + 1, a)
                yield (
                    [i for i in olds if leaves != bool(old.inputs[i])],
                    [j for j in news if leaves != bool(new.inputs[j])],
                )
            last_b, last_a = b, a


def operator_of(node: GraphNode) -> tuple[str, str]:
    """What a node runs. A placeholder's target is just one more name for it."""
    return node.opcode, "" if node.opcode == "placeholder" else node.target


def _may_be_kin(one: GraphNode, other: GraphNode) -> bool:
    return None in (one.module, other.module) or one.module == other.module


def _interface(side: Side) -> dict[tuple[str, str], list[int]]:
    groups = defaultdict(list)
    for place in side.unpaired():
        node = side.nodes[place]
        if node.opcode in ("placeholder", "output"):
            groups[node.opcode, node.scope].append(place)
    return groups


def _by_call(side: Side, labels: list[int]) -> dict[tuple[int, ...], list[int]]:
    groups = defaultdict(list)
    for place in side.unpaired():
        if side.inputs[place]:
            groups[side.call(place, labels)].append(place)
    return groups


def _longest_rise(values: Sequence[int]) -> list[int]:
    """The places of a longest increasing subsequence, by patience sorting."""
    if all(map(lt, values, values[1:])):
        return [*range(len(values))]
    tops: list[int] = []
    top_places: list[int] = []
    earlier = []
    for place, value in enumerate(values):
        pile = bisect_left(tops, value)
        earlier.append(top_places[pile - 1] if pile else NONE)
        tops[pile : pile + 1], top_places[pile : pile + 1] = [value], [place]
    places = []
    place = top_places[-1]
    while place != NONE:
        places.append(place)
        place = earlier[place]
    return places[::-1]
