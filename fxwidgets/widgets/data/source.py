"""Source lines, differences and culprit summaries, which several views show."""

import math

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.noise import decibels
from fxwidgets.records.source import Excerpt, Location, change_notice, short_name
from fxwidgets.reports.noise import similarities, similarities_text
from fxwidgets.widgets.data.encoding import Json


def line_data(location: Location | None) -> Json | None:
    if location is None:
        return None
    return {
        "file": location.file,
        "line": location.line,
        "label": str(location),
        "text": location.text,
    }


def excerpt_data(excerpt: Excerpt | None) -> Json | None:
    if excerpt is None:
        return None
    return {
        "file": excerpt.file,
        "name": short_name(excerpt),
        "first": excerpt.first_line,
        "lines": excerpt.lines,
        "notice": change_notice(excerpt),
    }


def culprit_summary(culprit: Culprit) -> Json:
    """With its difference, if that has elements or a tolerance to show."""
    found = culprit.difference
    difference = difference_data(found) if found and found.sqnr is None else None
    return {"title": culprit.title, "reason": culprit.reason, "difference": difference}


def difference_data(difference: Difference) -> Json:
    return {
        "name": difference.name,
        "inputSet": difference.input_set,
        "close": difference.close,
        "measures": measures_of(difference),
        "result": result_of(difference),
        "aside": _aside(difference),
        "summary": str(difference),
        "worst": [
            [
                str(list(element.index)),
                f"{element.expected:.6g}",
                f"{element.actual:.6g}",
                f"{abs(element.actual - element.expected):.2g}",
            ]
            for element in difference.worst
        ],
    }


def measures_of(difference: Difference) -> dict[str, str]:
    """Its cells in a table of differences, by the column's title."""
    absolute = {"absolute error": _magnitude(difference.absolute)}
    if difference.sqnr is None:
        return absolute | {"relative error": _magnitude(difference.relative)}
    return {"SQNR": decibels(difference.sqnr)} | similarities(difference) | absolute


def result_of(difference: Difference) -> str:
    if difference.sqnr is not None and difference.min_sqnr is not None:
        side = "✓ reaches" if difference.close else "✕ below"
        return f"{side} {difference.min_sqnr:g} dB"
    return "✓ agrees" if difference.close else f"✕ {difference.problem or 'differs'}"


def _aside(difference: Difference) -> str:
    if difference.sqnr is None:
        return f"tolerance {difference.atol:g} + {difference.rtol:g}·|expected|"
    return similarities_text(difference)


def _magnitude(error: float) -> str:
    return f"{error:.2g}" if math.isfinite(error) else "∞"
