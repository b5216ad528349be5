"""Trying a culprit's candidates in its module, and then those of what each uncovers."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace

from fxwidgets.checking.export import ExportResult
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
from fxwidgets.records.culprits import Culprit, Kind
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

    def choice(self, workspace: Workspace) -> tuple[Hashable, str]:
        """Its fault and its candidate, in terms that are the same in every round."""
        return fault_of(workspace, self.culprits[0]), self.candidate.summary

    def with_export(self, trial: Trial, passed: ExportResult) -> "FixStep":
        evidence = self.evidence and checks.with_export(trial, self.evidence, passed)
        return replace(self, evidence=evidence)


def fault_of(workspace: Workspace, culprit: Culprit) -> Hashable:
    """What is the same for one fault in every instance, and in every round."""
    file, number, *_ = workspace.line_of(culprit.file, culprit.line)
    place = (file, number) if number else culprit.module_type
    return culprit.kind, culprit.op, culprit.pass_name, culprit.layer, place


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
        log, workspace = self._log, self._workspace
        site, fault = (
            Site(culprit, self._trial, changes, workspace),
            fault_of(workspace, culprit),
        )
        excluded = {*self._refuted, *(step.choice(workspace) for step in earlier)}
        log.begin(f"Looking for a fix of {culprit.title}", culprit.module)
        for option in candidates_for(site):
            interrupts.stop_if_asked()
            if isinstance(option, Declined):
                if not is_own:
                    log.add(
                        culprit, option.summary, AttemptResult.DECLINED, option.reason
                    )
            elif self._exports >= MAX_EXPORTS:
                reason = f"The search stops after {MAX_EXPORTS} exports of one module."
                log.add(culprit, option.summary, AttemptResult.DECLINED, reason)
                break
            elif (fault, option.summary) not in excluded:
                log.begin(f"Trying: {option.summary}", culprit.module)
                try:
                    if steps := self._tried(site, option, earlier):
                        return steps
                except RejectedError as error:
                    log.add(culprit, option.summary, AttemptResult.REJECTED, str(error))
        return []

    def _tried(
        self, site: Site, candidate: Candidate, earlier: Sequence[FixStep]
    ) -> list[FixStep]:
        """As ``steps_for``, for one candidate.

        Raises:
            RejectedError: If it fails before it is kept. Later, it is withdrawn.
        """

        def kept(evidence: Evidence | None = None) -> list[FixStep]:
            attempt = self._log.add(site.culprit, candidate.summary, AttemptResult.KEPT)
            return [*earlier, FixStep(candidate, [site.culprit], attempt, evidence)]

        if not candidate.is_local:
            return kept()
        trial, before = self._trial, site.changes
        changes = self._workspace.changes([*before.candidates, candidate])
        if candidate.is_checked_whole:
            return kept(
                checks.check_eagerly(
                    trial.for_whole_model(), before, changes, candidate
                )
            )
        evidence = checks.check_eagerly(trial, before, changes, candidate)
        checked = [*(step.evidence for step in earlier if step.evidence), evidence]
        extras = {k: v for each in checked for k, v in each.coverage.for_export.items()}
        self._exports += 1
        result = trial.export(changes, extras)
        interrupts.stop_if_asked(result.error)
        if not result.failed:
            steps = [step.with_export(trial, result) for step in kept(evidence)]
            frozen = self._still_frozen(site, candidate, result)
            return (frozen and self.steps_for(frozen, changes, steps)) or steps
        failure = f"Exported, {checks.failure_of(trial, result, extras)}"
        found = trial.culprit_of(changes, result)
        if found is None or not self._is_progress(site, candidate, found):
            raise RejectedError(failure)
        steps, is_elsewhere = kept(evidence), self._is_elsewhere(site, found)
        is_own = candidate.stands_alone and not is_elsewhere
        # A fault within `torch.cond` makes the rewritten code raise in eager mode too.
        is_enough = (
            candidate.stands_alone and is_elsewhere and found.kind != Kind.CONTROL_FLOW
        )
        if len(steps) < MAX_DEPTH and (
            longer := self.steps_for(found, changes, steps, is_own=is_own)
        ):
            if is_enough and trial.is_extra(result.failed_set):
                return self._without_a_failing_end(longer, len(steps))
            return longer
        if is_enough:
            return steps
        self._log.withdraw(
            steps[-1].attempt, failure if is_own else "It does not help by itself."
        )
        return []

    def _without_a_failing_end(self, steps: list[FixStep], count: int) -> list[FixStep]:
        """The first ``count`` export the recorded inputs, which is not to be lost."""
        last = steps[-1].evidence
        if last is None or last.exported is not None:
            return steps
        for step in steps[count:]:
            self._log.withdraw(step.attempt, "Exported, the module then still fails.")
        return steps[:count]

    def _still_frozen(
        self, site: Site, candidate: Candidate, passed: ExportResult
    ) -> Culprit | None:
        """A tracer passes on ``if tensor:`` as it did on ``if tensor.item():``."""
        if candidate.stands_alone or candidate.function is None:
            return None
        for at in (each.place.location for each in passed.observer.warnings):
            if (
                at
                and self._workspace.line_of(at.file, at.line).origin
                == candidate.function.origin
            ):
                return replace(site.culprit, file=at.file, line=at.line)
        return None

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
