"""Source lines, differences and culprit summaries, which several views show."""

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.source import Excerpt, Location, change_notice, short_name
from fxwidgets.widgets.data.encoding import Json, finite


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
    difference = culprit.difference and difference_data(culprit.difference)
    return {"title": culprit.title, "reason": culprit.reason, "difference": difference}


def difference_data(difference: Difference) -> Json:
    return {
        "name": difference.name,
        "inputSet": difference.input_set,
        "close": difference.close,
        "absolute": finite(difference.absolute),
        "relative": finite(difference.relative),
        "tolerance": f"{difference.atol:g} + {difference.rtol:g}·|expected|",
        "problem": difference.problem,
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
