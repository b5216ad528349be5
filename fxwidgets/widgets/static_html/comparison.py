"""Two runs, and what changed between them."""

from collections.abc import Sequence

from fxwidgets.records.notation import counted
from fxwidgets.records.report import Report
from fxwidgets.reports.comparison import Comparison, ShapeChange
from fxwidgets.reports.verdict import headline, mark
from fxwidgets.widgets.data.verdict import tone
from fxwidgets.widgets.static_html.markup import (
    Markup,
    folded,
    joined,
    left_out,
    prose,
    table,
    tag,
)

MAX_LISTED = 12


def comparison_html(comparison: Comparison) -> Markup:
    """All but the diff of the graphs, which is a view of its own below."""
    return joined(
        [
            _side("Before", comparison.before),
            _side("After", comparison.after),
            *(_listed(title, lines) for title, lines in comparison.findings()),
            _shapes(comparison.shapes),
            tag("div", "paragraph", _about_graphs(comparison)),
        ]
    )


def _side(name: str, report: Report) -> Markup:
    verdict = tag("b", "", f"{mark(report.outcome)} {headline(report)}")
    return tag("div", f"card {tone(report)}", f"{name}: ", verdict)


def _listed(title: str, lines: Sequence[str]) -> Markup:
    shown = (tag("div", "inset", prose(line)) for line in lines[:MAX_LISTED])
    rest = left_out(len(lines) - MAX_LISTED, "more", "more")
    return tag("div", "paragraph", tag("b", "", title), *shown, rest)


def _shapes(changes: Sequence[ShapeChange]) -> Markup:
    if not changes:
        return tag("div", "paragraph", "No shape changed in the modules of both runs.")
    rows = [
        (
            change.module or "(root)",
            str(change.input_set),
            change.tensor + (f" (call {change.call})" if change.call else ""),
            tag("code", "code", change.before or "none"),
            tag("code", "code", change.after or "none"),
        )
        for change in changes
    ]
    return folded(
        tag("b", "", f"{counted(len(changes), 'shape')} changed"),
        table(["module", "input set", "tensor", "before", "after"], rows),
        shown=len(changes) <= MAX_LISTED,
    )


def _about_graphs(comparison: Comparison) -> str:
    if comparison.diff is None or comparison.stages is None:
        return "The graphs are not compared: a run did not get as far as one."
    graphs = "The graphs after " + " and after ".join(dict.fromkeys(comparison.stages))
    return tag("b", "", graphs) if comparison.diff else f"{graphs} are the same."
