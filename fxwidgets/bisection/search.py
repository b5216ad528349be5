"""The one search driver: it records a search's steps and reports them as events."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from fxwidgets.diagnostics import root_cause, summary, traceback_text
from fxwidgets.eager.interrupts import stop_if_asked
from fxwidgets.records.bisections import Bisection, Step
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.events import Listener, Searched, Stepped, ignore
from fxwidgets.values.comparing import severity, worst

Range = tuple[int, int]
StepOutcome = Sequence[Difference] | BaseException | str

MAX_REPORTED_DIFFERENCES = 20


class Search:
    """A search in progress. Only one at a time may report to a listener."""

    def __init__(self, start: Bisection, listen: Listener = ignore) -> None:
        self._bisection = start
        self._steps: list[Step] = []
        self._listen = listen
        self._since = time.perf_counter()
        listen(Searched(start, begun=True))

    @property
    def state(self) -> Bisection:
        return replace(self._bisection, steps=tuple(self._steps))

    def record(
        self,
        ranges: Sequence[Range],
        what: str,
        outcome: StepOutcome,
        *,
        code: str = "",
        remaining: int | None = None,
    ) -> Step:
        """Record the step that has just ended, timed from the end of the one before.

        Args:
            what: What was tried, as in "nodes 0 to 40".
            outcome: How its results differed from the reference's, or what it raised,
                which may be only the exception's text.
        """
        stop_if_asked(outcome)
        seconds = time.perf_counter() - self._since
        step = Step(tuple(ranges), "pass", seconds, summary=what, code=code)
        step = replace(_with_outcome(step, outcome), remaining=remaining)
        self._steps.append(step)
        self._listen(Stepped(step))
        self._since = time.perf_counter()
        return step

    def update(self, **fields: Any) -> Bisection:
        """Set fields of the bisection, such as ``culprits`` or ``finished``."""
        self._bisection = replace(self._bisection, **fields)
        state = self.state
        self._listen(Searched(state, begun=False))
        return state

    def finish(self, culprits: Sequence[Culprit], **fields: Any) -> Bisection:
        return self.update(culprits=list(culprits), finished=True, **fields)


def halve(span: Range, fails: Callable[[Range], bool]) -> Iterator[Range]:
    """The smallest failing ranges that halving finds in a failing ``span``, in order.

    A range of several items comes out when it fails and neither of its halves does.
    """
    start, stop = span
    middle = (start + stop) // 2
    explained = False
    for half in ((start, middle), (middle, stop)) if stop - start > 1 else ():
        if fails(half):
            explained = True
            yield from halve(half, fails)
    if not explained:
        yield span


def _with_outcome(step: Step, outcome: StepOutcome) -> Step:
    if isinstance(outcome, BaseException):
        text = f"{step.summary}: {summary(root_cause(outcome))}"
        report = traceback_text(outcome)
        return replace(step, result="crash", summary=text, report=report)
    if isinstance(outcome, str):
        text = f"{step.summary}: {_exception_line(outcome)}"
        return replace(step, result="crash", summary=text, report=outcome)
    largest = worst(outcome)
    if largest is None:
        return step
    ordered = sorted(outcome, key=severity, reverse=True)
    kept = tuple(ordered[:MAX_REPORTED_DIFFERENCES])
    return replace(
        step,
        result="pass" if largest.close else "mismatch",
        error=largest.absolute,
        summary=step.summary if largest.close else f"{step.summary}: {largest}",
        report="\n".join(map(str, kept)),
        differences=kept,
    )


def _exception_line(text: str) -> str:
    """The line of a traceback that names the exception; the first of any other text."""
    lines = [line for line in text.splitlines() if line and not line.startswith(" ")]
    return next((line for line in lines if not line.startswith("Traceback")), "")


def ranges_of(places: Iterable[int]) -> list[Range]:
    """Ascending positions as half-open ranges.

    >>> ranges_of([0, 1, 2, 5])
    [(0, 3), (5, 6)]
    """
    runs = groupby(enumerate(places), key=lambda pair: pair[1] - pair[0])
    return [(run[0][1], run[-1][1] + 1) for run in (list(found) for _, found in runs)]
