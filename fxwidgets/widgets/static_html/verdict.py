"""The verdict card."""

from collections.abc import Iterator, Sequence

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Report
from fxwidgets.reports.verdict import alike, headline, mark, remarks
from fxwidgets.widgets.data.verdict import facts, tone
from fxwidgets.widgets.static_html.markup import (
    Markup,
    block,
    folded,
    joined,
    left_out,
    prose,
    table,
    tag,
)

MAX_FAULTS = 5
MAX_LISTED = 12


def verdict_html(report: Report) -> Markup:
    faults = alike(report.culprits)
    return tag(
        "div",
        f"card {tone(report)}",
        tag(
            "div", "headline", tag("b", "", mark(report.outcome), " ", headline(report))
        ),
        tag("div", "quiet", facts(report)),
        *(culprit_html(first, others) for first, *others in faults[:MAX_FAULTS]),
        left_out(len(faults) - MAX_FAULTS, "more fault"),
        *(tag("div", "paragraph", prose(r)) for r in remarks(report)[:MAX_LISTED]),
        *_particulars(report),
    )


def culprit_html(culprit: Culprit, others: Sequence[Culprit] = ()) -> Markup:
    where = culprit.where or "no line was established"
    also = ", ".join(c.module or c.node or c.title for c in others[:MAX_LISTED])
    return joined(
        [
            tag(
                "div",
                "paragraph",
                tag("b", "", culprit.title),
                " ",
                prose(culprit.reason),
                tag("span", "quiet", f"  ·  {where}"),
            ),
            _excerpt(culprit),
            also and tag("div", "quiet", f"The same in {len(others)} more: {also}"),
            culprit.advice and tag("div", "paragraph", prose(culprit.advice)),
            culprit.traceback
            and folded("Original exception", block(culprit.traceback)),
            culprit.reproducer() and folded("Reproducer", block(culprit.reproducer())),
        ]
    )


def differences_html(differences: Sequence[Difference]) -> Markup:
    return table(
        ["value", "input set", "absolute error", "relative error", "result"],
        [
            (
                d.name,
                str(d.input_set),
                f"{d.absolute:.2g}",
                f"{d.relative:.2g}",
                "✓ agrees" if d.close else f"✕ {d.problem or 'differs'}",
            )
            for d in differences
        ],
    )


def _excerpt(culprit: Culprit) -> Markup | None:
    if culprit.excerpt is None:
        return None
    lines = culprit.excerpt.numbered(culprit.line).splitlines()
    marked = (
        tag("span", "removed", line + "\n") if line.startswith("▸") else line + "\n"
        for line in lines
    )
    return tag("pre", "block", *marked)


def _particulars(report: Report) -> Iterator[Markup]:
    if report.setup:
        yield folded("Your own export needs this first", block(report.setup))
    for group in report.groups[:MAX_LISTED]:
        which = f" ({group.label})" if len(report.groups) > 1 else ""
        if group.shapes and not group.shapes.is_static:
            yield folded(f"dynamic_shapes{which}", block(group.shapes.code()))
        if group.differences:
            worst = sorted(group.differences, key=lambda d: (d.close, -d.absolute))
            yield folded(
                f"Errors against eager{which}",
                differences_html(worst[:MAX_LISTED]),
                left_out(len(worst) - MAX_LISTED, "smaller error"),
            )
    sets = [f"Input set {i}: {text}" for i, text in enumerate(report.inputs)]
    versions = ", ".join(f"{name} {v}" for name, v in report.versions.items())
    if sets or versions:
        yield folded(
            f"{counted(len(sets), 'input set')}, and versions",
            block("\n".join([*sets[:MAX_LISTED], versions])),
        )
