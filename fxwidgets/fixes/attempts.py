"""The list of what a repair has tried, which a listener gets as it grows."""

import time
from dataclasses import replace

from fxwidgets.fixes.workspace import Workspace
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.events import Found, Listener, Progress
from fxwidgets.records.fixes import Attempt, AttemptResult


class AttemptLog:
    """Keeps attempts in order. One that is kept may be withdrawn later."""

    def __init__(self, workspace: Workspace, listen: Listener) -> None:
        self.attempts: list[Attempt] = []
        self._workspace, self._listen = workspace, listen
        self._start = time.perf_counter()

    def begin(self, stage: str, module: str | None = None) -> None:
        self._start = time.perf_counter()
        self._listen(Progress(stage, (module,) if module else ()))

    def add(
        self,
        culprit: Culprit | None,
        summary: str,
        result: AttemptResult,
        detail: str = "",
    ) -> int:
        """Record how an attempt ended, and return its index."""
        now = time.perf_counter()
        attempt = Attempt(
            subject=culprit.title if culprit else "The export",
            where=self._workspace.in_users_files(culprit).where if culprit else None,
            summary=f"{summary}.",
            result=result,
            detail=detail,
        )
        untimed = [replace(each, seconds=0.0) for each in self.attempts]
        if result != AttemptResult.KEPT and attempt in untimed:
            return untimed.index(attempt)
        self.attempts.append(replace(attempt, seconds=now - self._start))
        self._start = now
        self._publish()
        return len(self.attempts) - 1

    def withdraw(self, index: int, detail: str) -> None:
        rejected = AttemptResult.REJECTED
        self.attempts[index] = replace(
            self.attempts[index], result=rejected, detail=detail
        )
        self._publish()

    def _publish(self) -> None:
        self._listen(Found({"attempts": (*self.attempts,)}))
