"""The verdict card."""

from collections.abc import Iterator, Sequence
from itertools import islice

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.limits import Limit
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Report
from fxwidgets.records.source import Excerpt, change_notice
from fxwidgets.reports import delegation
from fxwidgets.reports.grouping import by_fault, short_label
from fxwidgets.reports.repairs import section_titles
from fxwidgets.reports.tolerance import worst_first
from fxwidgets.reports.verdict import (
    checked_axes,
    errors_title,
    export_code,
    group_label,
    remarks,
)
from fxwidgets.widgets.data.source import measures_of, result_of
from fxwidgets.widgets.data.verdict import Work, facts, heading
from fxwidgets.widgets.static_html import markup
from fxwidgets.widgets.static_html.markup import Markup, joined, left_out, prose, tag
from fxwidgets.widgets.static_html.noise import range_html
from fxwidgets.widgets.static_html.repair import notice_html, repair_html

MAX_FAULTS = 5
MAX_LISTED = 12


def verdict_html(report: Report, *, work: Work | None = None) -> Markup:
    faults, limits = by_fault(report.culprits), report.limits[:MAX_LISTED]
    top = heading(report, work=work)
    titles = section_titles(report)
    answer = tag("b", "", top["mark"], " ", top["headline"])
    return tag(
        "div",
        f"card {top['tone']}",
        tag("div", "headline", answer),
        tag("div", "quiet", facts(report, work=work)),
        None if work else notice_html(report),
        tag("div", "quiet hunk", titles[0]) if titles else None,
        *(
            tag("div", "fault", culprit_html(first, others))
            for first, *others in faults[:MAX_FAULTS]
        ),
        left_out(len(faults) - MAX_FAULTS, "more fault"),
        *(limit_html(limit, group_label(limit, report)) for limit in limits),
        left_out(len(report.limits) - len(limits), "more limit"),
        tag("div", "quiet hunk", titles[1]) if titles else None,
        *repair_html(report),
        *(tag("div", "paragraph", prose(r)) for r in remarks(report)[:MAX_LISTED]),
        *_details(report),
    )


def culprit_html(culprit: Culprit, others: Sequence[Culprit] = ()) -> Markup:
    title, reason = tag("b", "", culprit.title), prose(culprit.reason)
    where = tag("span", "quiet", f"  ·  {culprit.where or 'no line was established'}")
    parts = [tag("div", "paragraph", title, " ", reason, where)]
    parts += _excerpt(culprit.excerpt, culprit.line, "removed")
    if caller := culprit.caller:
        text = [": ", tag("code", "code", caller.text)] if caller.text else []
        parts.append(tag("div", "paragraph", f"Called from {caller}", *text))
    if culprit.quantized:
        parts.append(range_html(culprit.quantized))
    if also := ", ".join(map(short_label, others[:MAX_LISTED])):
        parts.append(tag("div", "quiet", f"The same in {len(others)} more: {also}"))
    if culprit.advice:
        parts.append(tag("div", "paragraph", prose(culprit.advice)))
    if culprit.traceback:
        parts.append(
            markup.folded("Original exception", markup.block(culprit.traceback))
        )
    if script := culprit.reproducer():
        parts.append(markup.folded("Reproducer", markup.block(script)))
    return joined(parts)


def limit_html(limit: Limit, group: str = "") -> Markup:
    effect, text = tag("span", "effect", limit.label), tag("b", "", prose(limit.text))
    module = None if limit.module is None else limit.module or "(root)"
    place = "".join(f"  ·  {part}" for part in (group, module, limit.where) if part)
    parts = [tag("div", "paragraph", effect, " ", text, tag("span", "quiet", place))]
    parts += _excerpt(limit.excerpt, limit.line, "limiting")
    if limit.evidence:
        parts.append(tag("div", "paragraph", prose(limit.evidence)))
    return joined(parts)


def _differences(differences: Sequence[Difference]) -> Markup:
    measures = [*map(measures_of, differences)]
    titles = dict.fromkeys(title for each in measures for title in each)
    rows = [
        (d.name, str(d.input_set), *map(cells.get, titles), result_of(d))
        for d, cells in zip(differences, measures, strict=True)
    ]
    return markup.table(["value", "input set", *titles, "result"], rows)


def _excerpt(excerpt: Excerpt | None, line: int | None, style: str) -> Iterator[Markup]:
    if excerpt and excerpt.lines:
        lines = (text + "\n" for text in excerpt.numbered(line).splitlines())
        marked = (tag("span", style, s) if s.startswith("▸") else s for s in lines)
        yield tag("pre", "block", *marked)
    if notice := change_notice(excerpt):
        yield tag("div", "paragraph", tag("span", "limiting", notice))


def _details(report: Report) -> Iterator[Markup]:
    for title, left in islice(delegation.left_behind_tables(report), MAX_LISTED):
        yield markup.folded(title, markup.table(delegation.COLUMNS, left))
    for title, label, code in islice(export_code(report), MAX_LISTED):
        which = f" ({label})" if label else ""
        yield markup.folded(f"{title}{which}", markup.block(code))
    for group in report.groups[:MAX_LISTED]:
        which = f" ({group.label})" if len(report.groups) > 1 else ""
        if rows := [(axis.name, axis.listed) for axis in checked_axes(group)]:
            sizes = markup.table(["axis", "sizes that passed"], rows)
            yield markup.folded(f"Sizes checked{which}", sizes)
        if group.differences:
            worst = worst_first(group.differences)
            yield markup.folded(
                errors_title(report) + which,
                _differences(worst[:MAX_LISTED]),
                left_out(len(worst) - MAX_LISTED, "smaller error"),
            )
    sets = [f"Input set {i}: {text}" for i, text in enumerate(report.inputs)]
    versions = ", ".join(f"{name} {v}" for name, v in report.versions.items())
    if sets or versions:
        text = "\n".join([*sets[:MAX_LISTED], versions])
        yield markup.folded(
            f"{counted(len(sets), 'input set')}, and versions", markup.block(text)
        )
