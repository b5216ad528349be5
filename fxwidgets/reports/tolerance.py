"""The sentence that states the tolerance behind a verdict."""

from collections.abc import Iterable

from fxwidgets.records.report import Outcome, Report


def tolerance_remarks(report: Report) -> list[str]:
    """The tolerance of the results that differ, or else of all that were compared."""
    is_green = report.outcome == Outcome.OK and report.compared
    differences = [
        d
        for group in report.groups
        for d in group.differences
        if not d.problem and (d.informative if is_green else not d.close)
    ]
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
