"""The list of diagnostics."""

import logging
from dataclasses import asdict

from fxwidgets.records.diagnostics import Diagnostic, Diagnostics
from fxwidgets.widgets.data.encoding import Json
from fxwidgets.widgets.data.source import line_data


def diagnostics_data(diagnostics: Diagnostics) -> list[Json]:
    return [
        {
            "rule": diagnostic.rule,
            "level": diagnostic.level_name,
            "tone": tone(diagnostic),
            "message": diagnostic.message,
            "line": line_data(diagnostic.location),
            "count": diagnostic.count,
            "sections": [asdict(section) for section in diagnostic.sections],
        }
        for diagnostic in by_severity(diagnostics)
    ]


def by_severity(diagnostics: Diagnostics) -> list[Diagnostic]:
    return sorted(diagnostics, key=lambda diagnostic: -diagnostic.level)


def tone(diagnostic: Diagnostic) -> str:
    if diagnostic.level >= logging.ERROR:
        return "bad"
    return "caution" if diagnostic.level >= logging.WARNING else "neutral"
