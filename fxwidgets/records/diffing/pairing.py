"""Pairing the nodes of one graph with their counterparts in another.

The strongest evidence goes first: node identity, then provenance, then data flow,
then order, and names last, since a retrace gives the same names to other nodes. Each
rule is linear in the graphs' size, and sees only the nodes that are still unpaired.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from operator import lt

from rapidfuzz.distance import Indel, Levenshtein

from fxwidgets.records.graphs import GraphNode, Snapshot

NONE = -1

# Aligning two runs exactly takes one bit of memory for each pair of their nodes.
_MAX_EXACT_ALIGNMENT = 4_000_000

Gap = tuple[list[int], list[int]]


class GraphSide:
    """One of the two graphs, with nodes referred to by index.

    Attributes:
        inputs: For each node, the indices of its inputs; ``NONE`` for an unknown name.
        partner: For each node, the index of its match in the other graph.
        free: Whether a rule may still pair the node.
        exact: A label shared by nodes with the same operator and constant arguments.
        loose: A label shared by nodes with the same operator.
    """

    def __init__(self, snapshot: Snapshot, labels: dict[Hashable, int]) -> None:
        self.nodes = snapshot.nodes
        self.indices = {node.name: index for index, node in enumerate(self.nodes)}
        find = self.indices.get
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
        indices = range(start, len(self.nodes) if end is None else end)
        return [index for index in indices if self.free[index]]

    def call(self, index: int, labels: Sequence[int]) -> tuple[int, ...]:
        """A node's label, followed by its inputs.

        An unpaired leaf, such as a weight, is told apart only by its users, so it
        is given as a negative number that all leaves with its label share.
        """
        inputs, free = self.inputs, self.free
        tokens = [
            i if i == NONE or inputs[i] or not free[i] else NONE - 1 - self.exact[i]
            for i in inputs[index]
        ]
        return labels[index], *tokens


class Pairing:
    """The matching of two graphs' nodes, made on construction.

    Attributes:
        replaced: The old nodes, and the new ones that provenance says replace them.
    """

    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        labels: dict[Hashable, int] = {}
        self.old, self.new = GraphSide(before, labels), GraphSide(after, labels)
        self.replaced: list[Gap] = []
        if self._by_position():
            return
        self._by_identity()
        self._by_rewrite_rule()
        if before.dialect == "fx":
            self._by_provenance(translated=after.dialect != "fx")
        self._inputs_and_outputs()
        for rule in self._structural_rules():
            if any(self.old.free) and any(self.new.free):
                rule()

    def anchors(self) -> list[tuple[int, int]]:
        """The largest set of pairs in the same order on both sides; the rest moved."""
        pairs = [(b, a) for a, b in enumerate(self.new.partner) if b != NONE]
        return [pairs[i] for i in _longest_increasing([b for b, _ in pairs])]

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
        for index in range(len(self.old.nodes)):
            self._pair(index, index)
        return True

    def _by_identity(self) -> None:
        indices = {n.identity: b for b, n in enumerate(self.old.nodes) if n.identity}
        for a, node in enumerate(self.new.nodes):
            if node.identity in indices:
                self._pair(indices[node.identity], a)

    def _by_provenance(self, *, translated: bool) -> None:
        old, new = self.old, self.new
        for b, derived in self._derived(translated=translated).items():
            same = [a for a in derived if new.loose[a] == old.loose[b]]
            if same or (len(derived) == 1 and not translated):
                self._pair(b, (same or derived)[-1])
                continue
            self._replace([b], derived)

    def _by_rewrite_rule(self) -> None:
        """Take the nodes that a rule made as the replacement of those it matched."""
        old, new = self.old, self.new
        made = defaultdict(list)
        for a, node in enumerate(new.nodes):
            if node.replaces and new.free[a]:
                made[node.replaces].append(a)
        indices = {n.identity: b for b, n in enumerate(old.nodes)} if made else {}
        for identities, news in made.items():
            matched = sorted(indices[each] for each in identities if each in indices)
            olds = [b for b in matched if old.free[b]]
            if len(olds) == 1 and old.loose[olds[0]] == new.loose[news[-1]]:
                self._pair(olds[0], news[-1])
            elif olds:
                self._replace(olds, news)

    def _replace(self, olds: list[int], news: list[int]) -> None:
        self.replaced.append((olds, news))
        for side, indices in ((self.old, olds), (self.new, news)):
            for index in indices:
                side.free[index] = False

    def _derived(self, *, translated: bool) -> dict[int, list[int]]:
        """The new nodes that name each old node as their origin."""
        old = self.old
        # A name alone could be of any earlier graph; with its own origins it cannot.
        indices = {
            (node.name, *(() if translated else node.origins)): b
            for b, node in enumerate(old.nodes)
        }
        inherited = set() if translated else {node.origins for node in old.nodes}
        derived = defaultdict(list)
        for a in self.new.unpaired():
            node = self.new.nodes[a]
            if node.origins in inherited:
                continue
            lineage = node.origins
            while lineage and lineage not in indices:
                lineage = lineage[1:]
            b = indices.get(lineage, NONE)
            if b != NONE and old.free[b] and _modules_agree(old.nodes[b], node):
                derived[b].append(a)
        return derived

    def _inputs_and_outputs(self) -> None:
        """Pair each graph's outputs, and its inputs if they are the same arguments."""
        olds, news = _interface(self.old), _interface(self.new)
        for key in olds.keys() & news.keys():
            if len(olds[key]) != len(news[key]):
                continue
            names = [self.old.nodes[b].name for b in olds[key]]
            indices = [self.new.indices.get(name, NONE) for name in names]
            by_name = sorted(indices) == news[key]
            for b, a in zip(olds[key], indices if by_name else news[key], strict=True):
                self._pair(b, a)

    def _structural_rules(self) -> Iterator[Callable[[], None]]:
        """The rules on ``exact`` labels, then on ``loose`` ones, then the fallbacks."""
        exact = self.old.exact, self.new.exact
        for labels in (exact, (self.old.loose, self.new.loose)):
            yield partial(self._downstream, *labels)
            yield partial(self._upstream, *labels)
            yield partial(self._in_order, *labels, leaves=False)
            yield partial(self._upstream, *labels)
        yield partial(self._by_name, leaves=True)
        yield self._leaves_in_order
        yield self._substitutions
        yield partial(self._by_name, leaves=False)
        yield partial(self._upstream, *exact)

    def _downstream(self, old_labels: list[int], new_labels: list[int]) -> None:
        """Pair nodes of one label and with paired inputs, if each side has as many."""
        olds, news = _by_call(self.old, old_labels), _by_call(self.new, new_labels)
        partner = self.new.partner
        for (label, *tokens), group in news.items():
            call = (label, *(partner[t] if t > NONE else t for t in tokens))
            if len(olds.get(call, ())) == len(group):
                for b, a in zip(olds[call], group, strict=True):
                    self._pair(b, a)

    def _upstream(self, old_labels: list[int], new_labels: list[int]) -> None:
        """Pair nodes with equal labels that are the same argument of paired nodes."""
        old, new = self.old, self.new
        for a in reversed(range(len(new.nodes))):
            b, news = new.partner[a], new.inputs[a]
            if b != NONE and len(old.inputs[b]) == len(news):
                for index, j in enumerate(news):
                    i = old.inputs[b][index]
                    if new.free[j] and old_labels[i] == new_labels[j]:
                        self._pair(i, j)

    def _in_order(
        self, old_labels: list[int], new_labels: list[int], *, leaves: bool
    ) -> None:
        """Pair the longest common subsequence of labels in each gap."""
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
        """With no paired user to go by, leaves must at least have the same shape."""
        old, new = (
            [hash((side.exact[i], node.shape)) for i, node in enumerate(side.nodes)]
            for side in (self.old, self.new)
        )
        self._in_order(old, new, leaves=True)

    def _substitutions(self) -> None:
        """Pair nodes with different operators but the same position and inputs."""
        for olds, news in self._gaps(leaves=False):
            if len(olds) == len(news):
                for b, a in zip(olds, news, strict=True):
                    if self.reads_the_same(b, a):
                        self._pair(b, a)

    def _by_name(self, *, leaves: bool) -> None:
        old, new = self.old, self.new
        for a in new.unpaired():
            b = old.indices.get(new.nodes[a].name, NONE)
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
    """A node's opcode and target. A placeholder's target is only its name."""
    return node.opcode, "" if node.opcode == "placeholder" else node.target


def _modules_agree(one: GraphNode, other: GraphNode) -> bool:
    return None in (one.module, other.module) or one.module == other.module


def _interface(side: GraphSide) -> dict[tuple[str, str], list[int]]:
    groups = defaultdict(list)
    for index in side.unpaired():
        node = side.nodes[index]
        if node.opcode in ("placeholder", "output"):
            groups[node.opcode, node.scope].append(index)
    return groups


def _by_call(side: GraphSide, labels: list[int]) -> dict[tuple[int, ...], list[int]]:
    groups = defaultdict(list)
    for index in side.unpaired():
        if side.inputs[index]:
            groups[side.call(index, labels)].append(index)
    return groups


def _longest_increasing(values: Sequence[int]) -> list[int]:
    """The indices of a longest increasing subsequence, by patience sorting."""
    if all(map(lt, values, values[1:])):
        return [*range(len(values))]
    tops: list[int] = []
    top_indices: list[int] = []
    earlier = []
    for index, value in enumerate(values):
        pile = bisect_left(tops, value)
        earlier.append(top_indices[pile - 1] if pile else NONE)
        tops[pile : pile + 1], top_indices[pile : pile + 1] = [value], [index]
    indices = []
    index = top_indices[-1]
    while index != NONE:
        indices.append(index)
        index = earlier[index]
    return indices[::-1]
