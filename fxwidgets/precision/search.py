"""Finding a smallest set of layers that, left in float, restores the SQNR."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence

from fxwidgets.bisection.search import Search, ranges_of
from fxwidgets.records.bisections import Bisection, Item
from fxwidgets.records.differences import Difference
from fxwidgets.records.events import Listener
from fxwidgets.records.notation import counted
from fxwidgets.values.comparing import worst

Evaluate = Callable[[frozenset[str]], list[Difference]]
"""The results' differences with these layers in float."""


class FloatSearch:
    """Tries each set of layers once, as a step of a bisection.

    Args:
        items: The layers, in the model's order.
    """

    def __init__(self, items: Sequence[Item], evaluate: Evaluate, listen: Listener):
        title = "Which layers must stay in float?"
        self.bisection = Search(
            Bisection("modules", "precision", title, (*items,)), listen
        )
        self._places = {item.name: place for place, item in enumerate(items)}
        self._evaluate = evaluate
        self._tried: dict[frozenset[str], Difference | None] = {}

    def worst_with(self, in_float: Collection[str]) -> Difference | None:
        """The worst result with these layers in float."""
        if (layers := frozenset(in_float)) not in self._tried:
            differences = self._evaluate(layers)
            self._tried[layers] = worst(differences)
            self.record(layers, f"Leaving {self.listed(layers)} in float", differences)
        return self._tried[layers]

    def sqnr_with(self, in_float: Collection[str]) -> float:
        return sqnr_of(self.worst_with(in_float))

    def smallest(self, ranked: Sequence[str], least: float) -> list[str]:
        """Layers that reach ``least`` in float, of which none can be spared.

        It bisects for the shortest start of ``ranked`` that does, and then quantises
        each of those again, from the last. All of ``ranked`` must reach it.
        """

        def is_enough(count: int) -> bool:
            return self.sqnr_with(ranked[:count]) >= least

        count = bisect_left(range(len(ranked)), True, key=is_enough)
        kept, before = [*ranked[:count]], None
        while kept != before:  # Noise can cancel, so one removal may allow another.
            before = kept
            for layer in before[::-1]:
                others = [each for each in kept if each != layer]
                kept = others if self.sqnr_with(others) >= least else kept
        return sorted(kept, key=self._places.__getitem__)

    def record(
        self, layers: Collection[str], what: str, outcome: list[Difference] | Exception
    ) -> None:
        places = sorted(map(self._places.__getitem__, layers))
        self.bisection.record(ranges_of(places), what, outcome)

    def listed(self, layers: Collection[str]) -> str:
        if not 0 < len(layers) <= 2:
            return counted(len(layers), "layer") if layers else "no layer"
        ordered = sorted(layers, key=self._places.__getitem__)
        return " and ".join(name or "the model's own operator" for name in ordered)


def sqnr_of(difference: Difference | None) -> float:
    """Infinite for no result, and minus that for one that cannot be compared."""
    if difference is None:
        return float("inf")
    return -float("inf") if difference.sqnr is None else difference.sqnr
