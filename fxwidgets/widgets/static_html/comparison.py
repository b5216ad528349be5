"""Two runs, and what changed between them."""

from collections.abc import Iterator, Sequence

from fxwidgets.records.notation import counted
from fxwidgets.reports.comparison import Comparison, ShapeChange, graphs_caption
from fxwidgets.reports.verdict import headline, mark
from fxwidgets.widgets.data.verdict import tone
from fxwidgets.widgets.static_html import markup
from fxwidgets.widgets.static_html.markup import Markup, left_out, prose, tag

MAX_LISTED = 12


def comparison_html(comparison: Comparison) -> Iterator[Markup]:
    """Everything but the graph diff, which is displayed below as a ``PassView``."""
    for name, report in (("Before", comparison.before), ("After", comparison.after)):
        verdict = tag("b", "", f"{mark(report)} {headline(report)}")
        yield tag("div", f"card {tone(report)}", f"{name}: ", verdict)
    for title, lines in comparison.findings():
        shown = (tag("div", "inset", "• ", prose(line)) for line in lines[:MAX_LISTED])
        rest = left_out(len(lines) - MAX_LISTED, "more", "more")
        yield tag("div", "paragraph", tag("b", "", title), *shown, rest)
    yield _shapes(comparison.shapes)
    caption = graphs_caption(comparison)
    if comparison.diff:
        caption = tag("b", "", caption)
    elif comparison.diff is not None:
        caption += " are the same."
    yield tag("div", "paragraph", caption)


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
    return markup.folded(
        tag("b", "", f"{counted(len(changes), 'shape')} changed"),
        markup.table(["module", "input set", "tensor", "before", "after"], rows),
        shown=len(changes) <= MAX_LISTED,
    )
