"""The report of a run in progress. Every change to it is an event."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fxwidgets.eager import interrupts
from fxwidgets.records.events import (
    Concluded,
    Event,
    Found,
    Listener,
    Progress,
    advance,
)
from fxwidgets.records.report import Outcome, Report


class ReportBuilder:
    """Keeps a report, and tells a listener what happens to it.

    Attributes:
        stage: The stage that the run last announced.
        is_concluded: Whether the verdict is final.
    """

    def __init__(self, report: Report, listen: Listener) -> None:
        self.report = report
        self.stage = "Starting"
        self.is_concluded = False
        self._listen = listen

    def emit(self, event: Event) -> None:
        self.report = advance(self.report, event)
        if isinstance(event, Progress):
            self.stage = event.stage
        self.is_concluded |= isinstance(event, Concluded)
        self._listen(event)
        if isinstance(event, Progress):
            interrupts.stop_if_asked()

    def begin(self, stage: str) -> None:
        self.emit(Progress(stage))

    def found(self, **fields: Any) -> None:
        """Set fields of the report."""
        self.emit(Found(fields))

    def note(self, *sentences: str) -> None:
        """Add sentences that qualify the verdict."""
        self.found(notes=tuple(dict.fromkeys((*self.report.notes, *sentences))))

    def note_unfinished(self, what_happened: str) -> None:
        """Say that the run was cut short after it had concluded."""
        self.note(
            f"{what_happened} after the verdict, at: {self.stage}. "
            "The verdict stands, but later passes may be missing."
        )

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Record how long the run in the block takes, and whether it is interrupted."""
        start = time.perf_counter()
        try:
            yield
        except KeyboardInterrupt:
            if self.is_concluded:
                self.note_unfinished("It was stopped")
            else:
                self.found(outcome=Outcome.INTERRUPTED)
                self.note(f"It was stopped at: {self.stage}.")
            raise
        finally:
            self.found(seconds=time.perf_counter() - start)
