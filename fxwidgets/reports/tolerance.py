"""The sentence that states the tolerance behind a verdict."""

from collections.abc import Iterable
from heapq import nlargest

from fxwidgets.records.report import Outcome, Report


def tolerance_remarks(report: Report) -> list[str]:
    """The tolerance of the result that differs most, or else of all that agree."""
    differences = [d for g in report.groups for d in g.differences if not d.problem]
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
