"""A repair's fixes, and what it tried."""

from collections.abc import Iterator, Sequence

from fxwidgets.records.fixes import Fix
from fxwidgets.records.report import Report
from fxwidgets.reports import repairs
from fxwidgets.reports.source_diffs import DiffLine, SourceHunk, hunks
from fxwidgets.widgets.static_html import markup
from fxwidgets.widgets.static_html.markup import Markup, joined, left_out, prose, tag

MAX_FIXES = 10
MAX_DIFF_LINES = 80
MAX_ATTEMPTS = 40

_SIGNS = {"-": ("−", "removed"), "+": ("+", "added")}


def notice_html(report: Report) -> Markup | None:
    if (notice := repairs.notice(report)) is None:
        return None
    return tag("div", "paragraph", tag("b", "", notice[0]), " ", notice[1])


def repair_html(report: Report) -> Iterator[Markup | None]:
    for index, fix in enumerate(report.fixes[:MAX_FIXES]):
        yield tag("div", "fault", fix_html(fix, repairs.fix_title(index, report)))
    yield left_out(len(report.fixes) - MAX_FIXES, "more fix", "more fixes")
    if report.attempts:
        yield markup.folded(
            f"What was tried: {repairs.tally(report.attempts)}",
            *_attempts(report),
            left_out(len(report.attempts) - MAX_ATTEMPTS, "later attempt"),
            shown=repairs.is_unfinished(report),
        )


def fix_html(fix: Fix, title: str = "Fix") -> Markup:
    heading = [tag("b", "", f"{title}: ", prose(fix.summary))]
    if not fix.is_complete:
        heading += [Markup(" "), tag("span", "effect", repairs.INCOMPLETE)]
    parts: list[Markup | None] = [tag("div", "paragraph", *heading)]
    for sentence in repairs.removed_faults(fix):
        parts.append(tag("div", "paragraph", "Removes: ", prose(sentence)))
    if found := hunks(fix.diff or ""):
        parts += _diff(found)
    elif text := fix.diff or fix.code:
        parts.append(markup.block(text))
    if fix.checked:
        parts.append(tag("div", "paragraph", prose(fix.checked)))
    return joined(parts)


def _diff(found: Sequence[SourceHunk]) -> Iterator[Markup | None]:
    room = MAX_DIFF_LINES
    for hunk in found:
        if room > 0:
            lines = hunk.lines[:room]
            width = len(str(max((n.old or n.new or 0 for n in lines), default=0))) + 1
            name = tag("span", "hunk", f"{hunk.file}\n")
            yield tag("pre", "block", name, *(_line(line, width) for line in lines))
        room -= len(hunk.lines)
    yield left_out(-room, "more line of the diff", "more lines of the diff")


def _line(line: DiffLine, width: int) -> Markup:
    sign, style = _SIGNS.get(line.sign, (" ", ""))
    numbers = f"{line.old or '':>{width}} {line.new or '':>{width}} {sign} "
    words = (tag("b", "", p) if i % 2 else p for i, p in enumerate(line.pieces))
    return tag("span", style, numbers, *words, "\n")


def _attempts(report: Report) -> Iterator[Markup]:
    for subject, attempts in repairs.by_subject(report.attempts[:MAX_ATTEMPTS]):
        rows = (
            tag(
                "div",
                "inset",
                f"{repairs.result_label(attempt)}: ",
                prose(attempt.summary),
                attempt.detail and tag("div", "quiet inset", prose(attempt.detail)),
            )
            for attempt in attempts
        )
        yield tag("div", "paragraph", tag("b", "", subject), *rows)
