"""Diagnostics: warnings from torch, notes on the run, and fxwidgets' own failures."""

import logging
from dataclasses import dataclass

from fxwidgets.records.display import RecordList
from fxwidgets.records.printing import printable
from fxwidgets.records.source import Location
from fxwidgets.records.tables import DataFrame, frame


@dataclass(frozen=True, slots=True)
class Section:
    """Detail under a diagnostic, such as a traceback. Sections nest."""

    title: str
    text: str = ""
    sections: tuple["Section", ...] = ()


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One finding.

    Attributes:
        rule: What kind of finding, as a short slug such as ``training-mode``.
        level: One of ``logging``'s levels.
        count: How often it came up.
    """

    rule: str
    level: int
    message: str
    location: Location | None = None
    sections: tuple[Section, ...] = ()
    count: int = 1

    @property
    def level_name(self) -> str:
        return str(logging.getLevelName(self.level)).lower()

    def __str__(self) -> str:
        where = f" ({self.location})" if self.location else ""
        return printable(f"{self.level_name} [{self.rule}] {self.message}{where}")


@dataclass(frozen=True, repr=False)
class Diagnostics(RecordList[Diagnostic]):
    """Findings in the order in which they first came up."""

    records: tuple[Diagnostic, ...] = ()

    def to_frame(self) -> DataFrame:
        """A row for each finding."""
        rows = (
            (d.rule, d.level, d.message, d.location and str(d.location), d.count)
            for d in self.records
        )
        return frame(["rule", "level", "message", "location", "count"], rows)

    def __str__(self) -> str:
        return "\n".join(map(str, self.records)) or "No diagnostics."
