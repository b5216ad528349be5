"""The list of diagnostics."""

import logging

from fxwidgets.records.diagnostics import Diagnostic, Diagnostics, Section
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
            "sections": [_section(section) for section in diagnostic.sections],
        }
        for diagnostic in gravest_first(diagnostics)
    ]


def gravest_first(diagnostics: Diagnostics) -> list[Diagnostic]:
    return sorted(diagnostics, key=lambda diagnostic: -diagnostic.level)


def tone(diagnostic: Diagnostic) -> str:
    if diagnostic.level >= logging.ERROR:
        return "bad"
    return "caution" if diagnostic.level >= logging.WARNING else "neutral"


def _section(section: Section) -> Json:
    return {
        "title": section.title,
        "text": section.text,
        "sections": [_section(inner) for inner in section.sections],
    }
