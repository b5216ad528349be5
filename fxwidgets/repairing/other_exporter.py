"""Trying the other exporter of the same format, when no fix is enough.

The verdict stays that of the user's own exporter, so a repair only says what it found.
"""

from fxwidgets.fixes.attempts import AttemptLog
from fxwidgets.fixes.workspace import Workspace
from fxwidgets.records.events import Listener
from fxwidgets.records.fixes import AttemptResult
from fxwidgets.records.limits import Effect
from fxwidgets.records.report import Outcome, Report
from fxwidgets.repairing.problems import first_failure
from fxwidgets.repairing.rounds import Round, changes_of, run_with
from fxwidgets.targets import registry


def try_other_exporter(
    best: Round, workspace: Workspace, log: AttemptLog, listen: Listener
) -> str | None:
    """A sentence for the verdict, if it works."""
    name = best.job.target.alternative
    if name not in registry.installed_names():
        return None
    option = f'`exporter="{name}"`'
    summary = f"Export with {option}"
    log.begin(f"Trying: {summary}")
    try:
        job = best.job.changed({"exporter": name})
    except (TypeError, ValueError) as error:
        log.add(None, summary, AttemptResult.DECLINED, str(error))
        return None
    portable = [
        s for s in best.solutions if not any(t.candidate.options for t in s.steps)
    ]
    for kept in ([], portable) if portable else ([],):
        report = run_with(job, changes_of(workspace, kept), listen)
        if (problem := _problem_of(report)) is None:
            detail = "It works, and changing the exporter is left to you."
            log.add(None, summary, AttemptResult.SUGGESTED, detail)
            how = "with these fixes" if kept else "as it is"
            limits = "".join(f" Its limit: {each.text}." for each in report.limits)
            return f"{option} exports the model {how}, and matches eager.{limits}"
    log.add(None, summary, AttemptResult.REJECTED, problem or "")
    return None


def _problem_of(report: Report) -> str | None:
    """A tracer passes where it has frozen the example's path, which is no remedy."""
    if report.outcome != Outcome.OK:
        return f"It fails too, and no fix was sought for it: {first_failure(report)}"
    if not report.compared:
        return "It exports, but its results could not be compared."
    for limit in report.limits:
        if limit.effect == Effect.WRONG or (
            limit.effect == Effect.UNCHECKED and limit.line
        ):
            where = f" at {limit.where}" if limit.where else ""
            return f"It exports, but has a limit{where}: {limit.text}."
    return None
