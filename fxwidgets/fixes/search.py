"""Trying a culprit's candidates in its module, and then those of what each uncovers."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace

from fxwidgets.eager import interrupts
from fxwidgets.fixes import checks
from fxwidgets.fixes.attempts import AttemptLog
from fxwidgets.fixes.candidates import Candidate, Declined
from fxwidgets.fixes.changes import Changes
from fxwidgets.fixes.checks import Evidence, RejectedError
from fxwidgets.fixes.rules.table import candidates_for
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.trial import Trial
from fxwidgets.fixes.workspace import Workspace
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.fixes import AttemptResult

MAX_DEPTH = 24  # Of faults that hide one another in one module.
MAX_EXPORTS = 60


@dataclass(frozen=True)
class FixStep:
    """A candidate that has passed the checks in its module.

    Attributes:
        attempt: Its index in the log.
        evidence: ``None`` if only an export of the whole model can check it.
    """

    candidate: Candidate
    culprits: Sequence[Culprit]
    attempt: int
    evidence: Evidence | None = None


def fault_of(workspace: Workspace, culprit: Culprit) -> Hashable:
    """What is the same for one fault in every instance, and in every round."""
    file, number, *_ = workspace.line_of(culprit.file, culprit.line)
    place = (file, number) if number else culprit.module_type
    return culprit.kind, culprit.op, culprit.pass_name, place


class FixSearch:
    """A depth-first search in one part of the model.

    Args:
        refuted: Faults with the summaries of candidates that the whole model refuted.
    """

    def __init__(
        self,
        trial: Trial,
        workspace: Workspace,
        log: AttemptLog,
        refuted: Collection[tuple[Hashable, str]],
    ) -> None:
        self._trial, self._workspace, self._log = trial, workspace, log
        self._refuted, self._exports = refuted, 0

    def steps_for(
        self,
        culprit: Culprit,
        changes: Changes,
        earlier: Sequence[FixStep] = (),
        *,
        is_own: bool = False,
    ) -> list[FixStep]:
        """``earlier`` with the steps that remove the culprit; empty if none does.

        Args:
            earlier: The steps that uncovered it, which ``changes`` already has.
            is_own: Whether the last of those caused it. Declining it is then no news.
        """
        site = Site(culprit, self._trial, changes, self._workspace)
        fault = fault_of(self._workspace, culprit)
        used = {
            (fault_of(self._workspace, s.culprits[0]), s.candidate.summary)
            for s in earlier
        }
        self._log.begin(f"Looking for a fix of {culprit.title}", culprit.module)
        for option in candidates_for(site):
            interrupts.stop_if_asked()
            if isinstance(option, Declined):
                if not is_own:
                    declined = AttemptResult.DECLINED
                    self._log.add(culprit, option.summary, declined, option.reason)
            elif (fault, option.summary) not in {*self._refuted, *used}:
                if self._exports >= MAX_EXPORTS:
                    break
                self._log.begin(f"Trying: {option.summary}", culprit.module)
                if steps := self._tried(site, option, earlier):
                    return steps
        return []

    def _tried(
        self, site: Site, candidate: Candidate, earlier: Sequence[FixStep]
    ) -> list[FixStep]:
        log, culprit, kept = self._log, site.culprit, AttemptResult.KEPT
        if not candidate.is_local:
            return [
                *earlier,
                FixStep(
                    candidate, [culprit], log.add(culprit, candidate.summary, kept)
                ),
            ]
        trial = self._trial
        changes = self._workspace.changes([*site.changes.candidates, candidate])
        try:
            own = trial.for_whole_model() if candidate.is_checked_whole else trial
            evidence = checks.check_eagerly(own, site.changes, changes, candidate)
        except RejectedError as error:
            log.add(culprit, candidate.summary, AttemptResult.REJECTED, str(error))
            return []
        if own is not trial:
            attempt = log.add(culprit, candidate.summary, kept)
            return [*earlier, FixStep(candidate, [culprit], attempt, evidence)]
        return self._exported(
            site, changes, [*earlier, FixStep(candidate, [culprit], -1, evidence)]
        )

    def _exported(
        self, site: Site, changes: Changes, steps: list[FixStep]
    ) -> list[FixStep]:
        trial, log, last = self._trial, self._log, steps[-1]
        checked = [step.evidence for step in steps if step.evidence]
        extras = {k: v for each in checked for k, v in each.coverage.for_export.items()}
        self._exports += 1
        result = trial.export(changes, extras)
        interrupts.stop_if_asked(result.error)
        found = trial.culprit_of(changes, result) if result.failed else None
        failure = (
            result.failed and f"Exported, {checks.failure_of(trial, result, extras)}"
        )
        if failure and not (found and self._is_progress(site, last.candidate, found)):
            log.add(
                site.culprit, last.candidate.summary, AttemptResult.REJECTED, failure
            )
            return []
        attempt = log.add(site.culprit, last.candidate.summary, AttemptResult.KEPT)
        steps[-1] = replace(last, attempt=attempt)
        if not failure or found is None:
            return [
                replace(
                    s,
                    evidence=s.evidence
                    and checks.with_export(trial, s.evidence, result),
                )
                for s in steps
            ]
        stands_alone, is_elsewhere = (
            last.candidate.stands_alone,
            self._is_elsewhere(site, found),
        )
        is_own = stands_alone and not is_elsewhere
        if len(steps) < MAX_DEPTH and (
            longer := self.steps_for(found, changes, steps, is_own=is_own)
        ):
            return longer
        if stands_alone and is_elsewhere:
            return steps
        log.withdraw(attempt, failure if is_own else "It does not help by itself.")
        return []

    def _is_elsewhere(self, site: Site, found: Culprit) -> bool:
        """Whether it is in code that no fix has written, and is another fault."""
        line = self._workspace.line_of(found.file, found.line)
        own = self._workspace.line_of(site.culprit.file, site.culprit.line)
        is_same_place = line[:2] == own[:2] and found.op == site.culprit.op
        return bool(line.number or found.pass_name) and not (
            self._workspace.is_written_by_a_fix(found) or is_same_place
        )

    def _is_progress(self, site: Site, candidate: Candidate, found: Culprit) -> bool:
        if self._is_elsewhere(site, found) or not candidate.stands_alone:
            return True
        is_other = (found.kind, found.op) != (site.culprit.kind, site.culprit.op)
        is_python = candidate.function is not None and site.culprit.op is None
        return is_python and (is_other or bool(candidate.paths))
