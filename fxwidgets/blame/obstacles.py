"""What kept the search from a culprit, or from the rest of the model, in words."""

import logging

from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.records.diagnostics import Diagnostic, Diagnostics

# A limit or a bug explains more than the parts that went untested because of it.
_RULES = ("internal-error", "memory-budget", "search-limit", "untested")


class ObstacleLog(DiagnosticLog):
    """Passes diagnostics on, and remembers the obstacles whatever the verbosity."""

    def __init__(self, outer: DiagnosticLog) -> None:
        super().__init__(min(outer.verbosity, logging.WARNING))
        self._outer = outer
        self._obstacles: dict[str, str] = {}

    def keep(self, found: Diagnostic) -> None:
        if found.rule in _RULES:
            self._obstacles.setdefault(found.rule, found.message)
        self._outer.keep(found)

    def result(self) -> Diagnostics:
        return self._outer.result()

    def statement(self, *, has_culprit: bool) -> str | None:
        """The verdict's sentence on a search that did not clear the whole model."""
        obstacles = (
            self._obstacles[rule] for rule in _RULES if rule in self._obstacles
        )
        if obstacle := next(obstacles, None):
            start = (
                "The search is incomplete" if has_culprit else "No culprit was found"
            )
            return f"{start}. {obstacle.rstrip('.')}."
        if has_culprit:
            return None
        return (
            "No culprit was found. The search ran out of experiments: neither the "
            "failure nor an export of a part of the model points to a module."
        )
