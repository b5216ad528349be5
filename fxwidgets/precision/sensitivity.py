"""What leaving layers in float does to a converted graph's results."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

from fxwidgets.checking.request import InputSets
from fxwidgets.compat.fx_nodes import module_calls
from fxwidgets.precision.bypass import GraphRun, variations
from fxwidgets.precision.pairs import ConvertedGraph
from fxwidgets.precision.search import sqnr_of
from fxwidgets.records.differences import Difference
from fxwidgets.values.comparing import Named, Tolerance, compare_named, worst

_Key = TypeVar("_Key")

Tell = Callable[[int, int], None]
"""Takes how many of how many runs are done."""


class Sensitivity:
    """Compares runs of the graph with its run in which every pair is bypassed.

    Attributes:
        worst_set: The input set on which layers are ranked.
    """

    def __init__(
        self,
        graph: ConvertedGraph,
        input_sets: InputSets,
        worst_set: int,
        tolerance: Tolerance,
    ) -> None:
        self.graph, self.worst_set = graph, worst_set
        self._input_sets = {worst_set: input_sets[worst_set], **input_sets}
        self._tolerance = tolerance
        self._exact: dict[int, Named] = {}

    def differences(self, in_float: Collection[str]) -> list[Difference]:
        """On each input set, the worst first, up to one that fails."""
        found: list[Difference] = []
        for index in self._input_sets:
            found += self._compared(index, self.run(in_float, index).finish())
            if not all(each.close for each in found):
                break
        return found

    def ranked(self, tell: Tell) -> list[str]:
        """The layers, by the output's SQNR when each alone is quantised.

        What each gains in float would not do: two bad layers hide each other.
        """
        layers = frozenset(self.graph.layers)
        others = {layer: layers - {layer} for layer in self.graph.layers}
        ratios = dict(self._varied(layers, others, tell))
        return sorted(others, key=ratios.__getitem__)

    def gains(self, tell: Tell) -> dict[str, float]:
        """What the output gains when a module, with all that it calls, is in float."""
        inside: dict[str, set[str]] = defaultdict(set)
        for layer, nodes in self.graph.layers.items():
            for _, path in module_calls(nodes[0]):
                inside[path].add(layer)
        sets = {path: frozenset(layers) for path, layers in inside.items() if path}
        distinct = {each: each for each in (frozenset[str](), *sets.values())}
        ratios = dict(self._varied(frozenset(), distinct, tell))
        gains = {path: ratios[s] - ratios[frozenset()] for path, s in sets.items()}
        return {path: 0.0 if math.isnan(gain) else gain for path, gain in gains.items()}

    def run(self, in_float: Collection[str], index: int | None = None) -> GraphRun:
        input_set = self._input_sets[self.worst_set if index is None else index]
        return GraphRun.of(self.graph, input_set, in_float)

    def _varied(
        self, base: frozenset[str], sets: Mapping[_Key, frozenset[str]], tell: Tell
    ) -> Iterator[tuple[_Key, float]]:
        for done, (key, results) in enumerate(variations(self.run(base), sets), 1):
            tell(done, len(sets))
            yield key, sqnr_of(worst(self._compared(self.worst_set, results)))

    def _compared(self, index: int, results: Named) -> list[Difference]:
        if index not in self._exact:
            self._exact[index] = self.run(self.graph.layers, index).finish()
        exact = self._exact[index]
        return compare_named("output", exact, results, self._tolerance, index)
