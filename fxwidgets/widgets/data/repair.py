"""A repair on the card: its fixes with their diffs, and what was tried."""

from fxwidgets.records.fixes import Attempt, AttemptResult, Fix
from fxwidgets.records.report import Report
from fxwidgets.reports import repairs
from fxwidgets.reports.source_diffs import SourceHunk, hunks, joined_patch
from fxwidgets.widgets.data.encoding import Json

_RESULTS = {
    AttemptResult.KEPT: ("good", "It passed its checks against the unpatched model."),
    AttemptResult.REJECTED: ("bad", "It was run, and not kept."),
    AttemptResult.DECLINED: ("neutral", "It was not applied, for the reason given."),
    AttemptResult.SUGGESTED: ("good", "It works, and a repair does not apply it."),
}
_UNKNOWN_RESULT = "neutral", "This result is from a later fxwidgets. Upgrade."


def repair_data(report: Report, *, repairing: bool) -> Json | None:
    """``None`` for the report of a plain run."""
    if not (report.fixes or report.attempts or repairing):
        return None
    several_diffs = sum(bool(fix.diff) for fix in report.fixes) > 1
    return {
        "running": repairing,
        "notice": None if repairing else repairs.notice(report),
        "titles": repairs.section_titles(report),
        "fixes": [
            _fix(fix, repairs.fix_title(index, report), index + 1)
            for index, fix in enumerate(report.fixes)
        ],
        "patch": joined_patch(report.fixes) if several_diffs else None,
        "unfinished": repairs.is_unfinished(report),
        "tally": repairs.tally(report.attempts),
        "tried": [
            {"subject": subject, "attempts": [*map(_attempt, attempts)]}
            for subject, attempts in repairs.by_subject(report.attempts)
        ],
    }


def _fix(fix: Fix, title: str, number: int) -> Json:
    return {
        "title": title,
        "summary": fix.summary,
        "doubt": None if fix.is_complete else repairs.INCOMPLETE,
        "removes": [*repairs.removed_faults(fix)],
        "text": fix.diff or fix.code or "",
        "fileName": f"fix-{number}.{'patch' if fix.diff else 'py'}",
        "hunks": [*map(_hunk, hunks(fix.diff or ""))],
        "checked": fix.checked,
    }


def _hunk(hunk: SourceHunk) -> Json:
    lines = [[line.sign, line.old, line.new, line.pieces] for line in hunk.lines]
    return {"file": hunk.file, "inCell": hunk.is_in_cell, "lines": lines}


def _attempt(attempt: Attempt) -> Json:
    tone, hint = _RESULTS.get(attempt.result, _UNKNOWN_RESULT)
    return {
        "result": repairs.result_label(attempt),
        "tone": tone,
        "hint": hint,
        "summary": attempt.summary,
        "detail": attempt.detail,
        "seconds": attempt.seconds,
    }
