"""How results were judged: the worst of them, and the tolerance behind a verdict."""

import math
from collections.abc import Iterable
from heapq import nlargest

from fxwidgets.records.differences import Difference
from fxwidgets.records.report import Outcome, Report


def worst_first(differences: Iterable[Difference]) -> list[Difference]:
    """Those that fail, then the rest. Each by its SQNR, or else by its error."""

    def merit(d: Difference) -> tuple[bool, float, float]:
        return d.close, -math.inf if d.sqnr is None else d.sqnr, -d.absolute

    return sorted(differences, key=merit)


def by_tolerance(report: Report) -> list[Difference]:
    """The results that were not judged by their SQNR."""
    return [d for group in report.groups for d in group.differences if d.sqnr is None]


def tolerance_remarks(report: Report) -> list[str]:
    """The tolerance of the result that differs most, or else of all that agree."""
    differences = [d for d in by_tolerance(report) if not d.problem]
    if report.outcome == Outcome.OK and report.compared:
        differences = [d for d in differences if d.informative]
    else:
        wrong = (d for d in differences if not d.close)
        differences = nlargest(1, wrong, key=lambda d: d.absolute)
    if not differences:
        return []
    inexact = [d for d in differences if d.atol or d.rtol]
    if not inexact:
        return ["Tolerance: none, so results must be equal."]
    atol, rtol = _span(d.atol for d in inexact), _span(d.rtol for d in inexact)
    others = "; none for integers and booleans" * (len(inexact) < len(differences))
    return [f"Tolerance: atol {atol}, rtol {rtol}{others}."]


def _span(values: Iterable[float]) -> str:
    low, *rest = sorted(set(values))
    return f"{low:g} to {rest[-1]:g}" if rest else f"{low:g}"
