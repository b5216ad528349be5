"""A repair in plain words, the same in every view."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from textwrap import indent

from fxwidgets.records.fixes import Attempt, AttemptResult, Fix
from fxwidgets.records.limits import FROZEN_VALUE, Effect, Limit
from fxwidgets.records.notation import counted, listed
from fxwidgets.records.report import Outcome, Report
from fxwidgets.reports.grouping import by_fault, short_label

INCOMPLETE = "not fully checked"
OTHERS_NAMED = 4

_FAILURES = {Outcome.EXPORT_FAILED, Outcome.RUN_FAILED, Outcome.MISMATCH}
_MARKS = {
    AttemptResult.KEPT: "✓",
    AttemptResult.REJECTED: "✕",
    AttemptResult.DECLINED: "–",
    AttemptResult.SUGGESTED: "→",
}


def counted_fixes(fixes: Sequence[Fix]) -> str:
    return counted(len(fixes), "fix", "fixes")


def incomplete_fixes(report: Report) -> list[Fix]:
    return [fix for fix in report.fixes if not fix.is_complete]


def is_frozen_value(limit: Limit) -> bool:
    return limit.effect == Effect.UNCHECKED and limit.text == FROZEN_VALUE


def is_worth_repairing(report: Report) -> bool:
    """Whether the report has a fault of the export, as opposed to one of the run."""
    if report.artifact:
        return False
    if report.outcome != Outcome.OK:
        return report.outcome in _FAILURES
    return any(
        n.effect == Effect.WRONG or is_frozen_value(n) for n in report.limits
    ) or any(found.rule == "decomposition-failed" for found in report.diagnostics)


def is_unfinished(report: Report) -> bool:
    """Whether a repair left something, so that what it tried is part of the answer."""
    passes = report.outcome == Outcome.OK and not is_worth_repairing(report)
    return not (report.fixes and passes)


def notice(report: Report) -> tuple[str, str] | None:
    """What a reader must know of a repair: a short sentence, and what follows."""
    if not report.fixes:
        if not report.attempts:
            return None
        if any(attempt.result == AttemptResult.KEPT for attempt in report.attempts):
            return (
                "No fix was confirmed.",
                "The repair ended before it had checked one on the whole model.",
            )
        return "No fix was found.", "This is the verdict on your model as it is."
    several = len(report.fixes) > 1
    fixes, them = ("fixes", "them") if several else ("fix", "it")
    if report.outcome == Outcome.OK:
        rest = f"This verdict is for the model with the {fixes} below."
        if any(group.script for group in report.groups):
            rest += f" The export script applies {them} for you."
    else:
        rest = f"The {fixes} below {'are' if several else 'is'} not enough."
    return "Your model and its files are unchanged.", rest


def section_titles(report: Report) -> tuple[str, str] | None:
    """Above the faults and the fixes, lest a fix seem to be for the fault before it."""
    if report.fixes and (report.culprits or report.limits):
        return "What remains", "What was fixed"
    return None


def fix_title(index: int, report: Report) -> str:
    total = len(report.fixes)
    return f"Fix {index + 1} of {total}" if total > 1 else "Fix"


def removed_faults(fix: Fix) -> Iterator[str]:
    """A sentence for each fault that ``fix`` removes."""
    for first, *others in by_fault(fix.culprits):
        # As code, since "Removes: 0 (Gate)" and "in 1" would read as counts.
        title = f"`{first.title}`" if first.module else first.title
        text = f"{title} {first.reason}".rstrip(".")
        text += f" ({first.where})." if first.where else "."
        names = [f"`{short_label(other)}`" for other in others[:OTHERS_NAMED]]
        if rest := len(others) - len(names):
            names.append(counted(rest, "other"))
        yield f"{text} The same in {listed(names, 'and')}." if names else text


def tally(attempts: Sequence[Attempt]) -> str:
    """``1 kept, 2 rejected``."""
    counts = Counter(attempt.result.value for attempt in attempts)
    results = dict.fromkeys([*(result.value for result in AttemptResult), *counts])
    return ", ".join(f"{counts[name]:,} {name}" for name in results if counts[name])


def result_label(attempt: Attempt) -> str:
    return f"{_MARKS.get(attempt.result, '?')} {attempt.result.value}"


def by_subject(attempts: Sequence[Attempt]) -> Iterator[tuple[str, list[Attempt]]]:
    """Each run of attempts for one culprit, under that culprit's title and line."""
    for (subject, where), run in groupby(attempts, lambda a: (a.subject, a.where)):
        yield f"{subject}, at {where}" if where else subject, [*run]


def fix_text(fix: Fix, title: str) -> str:
    title += "" if fix.is_complete else f" ({INCOMPLETE})"
    change = (fix.diff or fix.code or "").replace("\r\n", "\n").rstrip()
    removed = (f"Removes: {sentence}" for sentence in removed_faults(fix))
    details = "\n".join(filter(None, [*removed, change, fix.checked]))
    return f"{title}: {fix.summary}\n{indent(details, '  ')}".rstrip()


def attempts_text(report: Report) -> str:
    """Every attempt if something remains, and otherwise their number."""
    lines = [f"What was tried: {tally(report.attempts)}."]
    if not is_unfinished(report):
        return f"{lines[0]} See `report.attempts`."
    for subject, attempts in by_subject(report.attempts):
        lines.append(f"  {subject}")
        for attempt in attempts:
            lines.append(f"    {result_label(attempt)}: {attempt.summary}")
            lines += indent(attempt.detail, " " * 6).splitlines()
    return "\n".join(lines)
