"""The graphs between the passes of an export, and the one way to bisect them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from fxwidgets.bisection.methods import first_true
from fxwidgets.bisection.search import Search, StepOutcome
from fxwidgets.compat.onnx_translation import LOWERING_PASSES
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.bisections import Bisection, Item, Step, with_errors
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.events import Listener
from fxwidgets.values.comparing import worst


class PassHistory:
    """The graphs between the passes of an export, which is repeated on first use."""

    def __init__(self, export_again: Callable[[], Recorder]) -> None:
        self._export_again = export_again

    @cached_property
    def recorder(self) -> Recorder:
        return self._export_again()

    def after(self, index: int) -> Any:
        """The graph after a pass; ``None`` if it was too broken to be copied."""
        return self.recorder.graphs(index)[1]

    def lowering_passes(self) -> list[int]:
        log = self.recorder.log
        return [i for i, r in enumerate(log) if r.name in LOWERING_PASSES and r.changed]

    def onnx_passes(self) -> list[int]:
        """The innermost passes that changed the ONNX model, its translation first."""
        log = self.recorder.log
        depths = [record.depth for record in log] + [0]
        return [
            index
            for index, record in enumerate(log)
            if depths[index + 1] <= record.depth
            and record.after.dialect == "onnx"
            and record.changed
        ]


class PassSearch(Search):
    """Bisects over the graphs that some passes left. A ``place`` indexes ``passes``."""

    def __init__(
        self,
        title: str,
        passes: Sequence[int],
        history: PassHistory,
        listen: Listener,
        atol: float | None = None,
    ) -> None:
        log = history.recorder.log
        self._passes, self._history = passes, history
        self._items = [Item(log[i].name, log[i].stage, pass_index=i) for i in passes]
        start = Bisection("passes", "binary", title, tuple(self._items), tolerance=atol)
        super().__init__(start, listen)

    def first(self, start: int, is_bad: Callable[[int], bool]) -> int | None:
        """The first place from ``start`` on that is bad, if the last one is."""
        last = len(self._passes) - 1
        is_found = start <= last and is_bad(last)
        return first_true(start, last, is_bad) if is_found else None

    def graph(self, place: int) -> Any:
        return self._history.after(self._passes[place])

    def record_pass(self, start: int, place: int, outcome: StepOutcome) -> Step:
        """Record how the graph at ``place`` compares with the one before ``start``."""
        what = f"the graph after {self._items[place].name}"
        step = self.record([(start, place + 1)], what, outcome)
        largest = worst(step.differences)
        self._items[place] = with_errors(self._items[place], inherited=largest)
        return step

    def blame(self, place: int, own: Difference | None = None) -> dict[str, Any]:
        """The fields of a culprit that name the pass at ``place``."""
        self._items[place] = with_errors(self._items[place], own=own)
        return {"pass_name": self._items[place].name, "pass_index": self._passes[place]}

    def conclude(self, culprits: list[Culprit]) -> list[Culprit]:
        return self.finish(culprits, items=tuple(self._items)).culprits
