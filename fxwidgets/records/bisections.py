"""A search over modules, nodes or passes, step by step."""

from dataclasses import dataclass, field, replace
from textwrap import indent
from typing import Any, Literal

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.display import Displayable
from fxwidgets.records.live import live
from fxwidgets.records.noise import decibels
from fxwidgets.records.notation import counted
from fxwidgets.records.tables import DataFrame, frame, text_table

StepResult = Literal["pass", "mismatch", "crash"]

_RESULTS_IN_FLOAT = {"pass": "enough", "mismatch": "too noisy"}
_COLUMNS = ("start", "end", "size", "result", "error", "seconds", "summary")


@dataclass(frozen=True, slots=True)
class Item:
    """One of the things searched: a module, a node or a pass.

    Attributes:
        name: The module's path, the node's name or the pass's name.
        label: The module's class, the node's operator or the pass's stage.
        module: The module that it belongs to.
        own_error: Its largest absolute error when fed the reference's inputs.
        inherited_error: The same when fed the candidate's own upstream values.
        own_close, inherited_close: Whether that error is within tolerance, by the
            verdict's comparison. ``None`` if it was not measured, or not saved.
        pass_index: For a pass, its index in the report's ``passes``.
    """

    name: str
    label: str = ""
    module: str | None = None
    own_error: float | None = None
    inherited_error: float | None = None
    own_close: bool | None = None
    inherited_close: bool | None = None
    pass_index: int | None = None


def with_errors(
    item: Item, *, own: Difference | None = None, inherited: Difference | None = None
) -> Item:
    """The item with the errors that these comparisons found."""
    if own:
        item = replace(item, own_error=own.absolute, own_close=own.close)
    if inherited:
        error, close = inherited.absolute, inherited.close
        item = replace(item, inherited_error=error, inherited_close=close)
    return item


@dataclass(frozen=True, slots=True)
class Step:
    """One experiment.

    Attributes:
        ranges: The items tried, as half-open ranges of indices into ``items``. In a
            search whose method is ``precision``, those that were left in float.
        error: The largest absolute error, if results were compared.
        summary: What was tried and its result, in one line.
        report: The differences or the exception, in full.
        code: The slice that was run, if it is a graph.
        remaining: An estimate of how many steps were left after this one.
    """

    ranges: tuple[tuple[int, int], ...]
    result: StepResult
    seconds: float
    error: float | None = None
    summary: str = ""
    report: str = ""
    code: str = ""
    differences: tuple[Difference, ...] = ()
    remaining: int | None = None

    @property
    def sqnr(self) -> float | None:
        """That of its noisiest result, if results were judged by it."""
        ratios = (d.sqnr for d in self.differences if d.sqnr is not None)
        return min(ratios, default=None)

    @property
    def measure(self) -> str:
        """Its SQNR if it has one, and else its error, as text."""
        if self.sqnr is not None:
            return decibels(self.sqnr)
        return "" if self.error is None else f"{self.error:.2g}"


@dataclass(frozen=True, repr=False)
class Bisection(Displayable):
    """A search and what it found.

    Attributes:
        over: What the items are.
        tolerance: The outputs' ``atol``. Each item says whether its errors pass.
        notes: What the result does not rule out, and why it may have stopped early.
        finished: False while it runs, and if it was interrupted.
        intermediates: With ``return_intermediate``, for each input set, the reference's
            and the candidate's value of each node by name. They are not saved.
    """

    over: Literal["modules", "nodes", "passes"]
    method: str
    title: str
    items: tuple[Item, ...]
    steps: tuple[Step, ...] = ()
    culprits: list[Culprit] = field(default_factory=list)
    tolerance: float | None = None
    notes: tuple[str, ...] = ()
    finished: bool = False
    intermediates: list[dict[str, tuple[Any, Any]]] | None = live()

    @property
    def leaves_in_float(self) -> bool:
        """Whether its steps' ranges are layers left in float, in a run of them all."""
        return self.method == "precision"

    @property
    def measure(self) -> str:
        """What each step's ``measure`` is."""
        has_sqnr = self.leaves_in_float or any(s.sqnr is not None for s in self.steps)
        return "SQNR" if has_sqnr else "error"

    def result_text(self, result: StepResult) -> str:
        """What a step's result means in this search."""
        return _RESULTS_IN_FLOAT.get(result, result) if self.leaves_in_float else result

    def to_frame(self) -> DataFrame:
        """A row for each step. ``start`` and ``end`` name its first and last item.

        If results were judged by their SQNR, ``sqnr`` has the least, in dB.
        """
        table = frame(_COLUMNS, map(self._row, self.steps)).rename_axis("step")
        if self.measure == "SQNR":
            table["sqnr"] = [step.sqnr for step in self.steps]
        return table

    def __str__(self) -> str:
        count = len(self.culprits)
        found = counted(count, "culprit") if count else "no culprit"
        steps = counted(len(self.steps), "step") + ("" if self.finished else " so far")
        rows = [
            (number, self.result_text(s.result), s.measure, s.summary)
            for number, s in enumerate(self.steps)
        ]
        columns = "step", "result", self.measure, "tried"
        table = [text_table(columns, rows)] if rows else []
        body = "\n".join([*map(str, self.culprits), *self.notes, *table])
        return f"{self.title}: {found} in {steps}\n{indent(body, '  ')}".rstrip()

    def _row(self, step: Step) -> tuple[object, ...]:
        ranges = [(start, stop) for start, stop in step.ranges if stop > start]
        return (
            self.items[ranges[0][0]].name if ranges else None,
            self.items[ranges[-1][1] - 1].name if ranges else None,
            sum(stop - start for start, stop in ranges),
            step.result,
            step.error,
            step.seconds,
            step.summary,
        )
