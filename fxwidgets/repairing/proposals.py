"""Finding solutions for a round's culprits, each in its own module."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.planning import plan_export
from fxwidgets.fixes.attempts import AttemptLog
from fxwidgets.fixes.search import FixSearch, FixStep, fault_of
from fxwidgets.fixes.trial import Trial, plan_for
from fxwidgets.fixes.workspace import Workspace
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.diagnostics import Diagnostic
from fxwidgets.records.events import ignore
from fxwidgets.records.fixes import AttemptResult
from fxwidgets.records.report import Outcome, Report
from fxwidgets.repairing import problems
from fxwidgets.repairing.float_layers import in_float
from fxwidgets.repairing.rounds import Round, Solution, changes_of, with_options
from fxwidgets.running.report_builder import ReportBuilder
from fxwidgets.running.stages import eager_run
from fxwidgets.values.inputs import read_input_set


class Proposer:
    """Remembers what has failed, so that each round tries something new.

    Attributes:
        refuted: The choices that passed in their module, and not in the whole model.
        errors: The diagnostics of any bugs of fxwidgets' own that a search met.
    """

    def __init__(self, workspace: Workspace, log: AttemptLog) -> None:
        self.refuted: set[tuple[Hashable, str]] = set()
        self.errors: list[Diagnostic] = []
        self._workspace, self._log = workspace, log
        self._unsolved: set[Hashable] = set()

    def propose(self, best: Round, pending: Sequence[Solution]) -> list[Solution]:
        """``pending``, and solutions for the culprits that those leave."""
        workspace, solutions = self._workspace, [*pending]
        job = with_options(best.job, changes_of(workspace, best.solutions))
        noisy = [each for each in best.culprits if each.layer is not None]
        if job.options.recipe and noisy and not self._is_unsolved(noisy[0]):
            self._unsolved |= {fault_of(workspace, each) for each in noisy}  # One try.
            solutions.append(in_float(job.options.recipe, noisy, self._log))
        others = [each for each in best.culprits if each.layer is None]
        faults = problems.by_fault(workspace, others)
        if not (faults := [each for each in faults if not self._is_unsolved(each[0])]):
            return solutions
        if job.options.recipe or job.options.reference is not None:
            # A fix is checked in float, where a small mistake does not pass for noise.
            job = job.changed(dict.fromkeys(["quantizer", "reference", "min_sqnr"]))
        builder = ReportBuilder(Report(), ignore)
        with eager_run(job, builder) as context:
            for same in faults:
                if self._join_or_defer(same, solutions):
                    continue
                if steps := self._search(context, best, same, solutions):
                    solutions.append(
                        Solution([replace(steps[0], culprits=same), *steps[1:]])
                    )
                else:
                    self._unsolved.add(fault_of(workspace, same[0]))
        diagnostics = builder.report.diagnostics
        self.errors += [each for each in diagnostics if each.rule == "internal-error"]
        return solutions

    def disagreement(self, after: Round) -> str | None:
        """Why the fixes are wrong, if a limit is theirs and not the export's.

        That is so if the fixed model, in eager mode, fails on the limit's inputs too.
        """
        limits = [each for each in after.report.limits if each.inputs is not None]
        changes = changes_of(self._workspace, after.solutions)
        for limit in limits if changes.functions else ():
            job = replace(after.job, input_sets=[read_input_set(limit.inputs)])
            job = job.changed({"dynamic_shapes": None, "exporter_kwargs": {}})
            with (
                eager_run(job, ReportBuilder(Report(), ignore)) as context,
                changes.registered(),
            ):
                trial = Trial(context, plan_export(context, [0])[1], None)
                if (
                    not context.eager_run.error
                    and trial.whole_eager_result(changes).failed
                ):
                    return (
                        f"In eager mode it no longer holds past a limit: {limit.text}."
                    )
        return None

    def _is_unsolved(self, culprit: Culprit) -> bool:
        return fault_of(self._workspace, culprit) in self._unsolved

    def _join_or_defer(self, same: list[Culprit], solutions: list[Solution]) -> bool:
        """Add the culprits to a step that removes their fault, and say if one does.

        It is true too if a solution may have moved their line, so they must wait.
        """
        workspace, first = self._workspace, same[0]
        for steps in (each.steps for each in solutions):
            for at, step in enumerate(steps):
                if fault_of(workspace, step.culprits[0]) == fault_of(workspace, first):
                    steps[at] = replace(step, culprits=[*same, *step.culprits])
                    return True
        origin = workspace.line_of(first.file, first.line).origin
        return any(origin in each.origins for each in solutions)

    def _search(
        self,
        context: RunContext,
        best: Round,
        same: list[Culprit],
        others: list[Solution],
    ) -> list[FixStep]:
        reason = _why_nothing_can_be_checked(context, best.report)
        if same[0].kind == Kind.PRECISION:
            reason = "Which dtype a module of the model has is left to you."
        if reason is None:
            changes = changes_of(self._workspace, [*best.solutions, *others])
            with (
                context.diagnostics.surviving("looking for a fix"),
                changes.registered(),
            ):
                trial = self._trial(context, best, same)
                search = FixSearch(trial, self._workspace, self._log, self.refuted)
                return search.steps_for(same[0], changes)
        reason = reason or "fxwidgets failed. See the diagnostics."
        self._log.add(same[0], "Look for a fix", AttemptResult.DECLINED, reason)
        return []

    def _trial(self, context: RunContext, best: Round, same: list[Culprit]) -> Trial:
        """On a group of input sets that calls the culprit's module, and that failed."""
        report, path = best.report, same[0].module or ""
        calls = context.eager_run.trace.module_calls
        calling = {call.input_set for call in calls if call.path == path}
        passed = {
            i for g in report.groups if g.outcome == Outcome.OK for i in g.input_sets
        }
        group = max(
            context.groups, key=lambda g: (bool(calling & {*g}), bool({*g} - passed))
        )
        _, whole = plan_export(context, group)
        unfixed = [c.module for c in best.culprits if c.module and self._is_unsolved(c)]
        decomposes = bool(problems.decomposition_culprits(report))
        plan = plan_for(context, same, unfixed)
        return Trial(context, whole, plan, decomposes=decomposes)


def _why_nothing_can_be_checked(context: RunContext, report: Report) -> str | None:
    if report.outcome == Outcome.EAGER_FAILED:
        return "The model fails in eager mode, so a fix has nothing to agree with."
    if not context.has_data:
        return "The model has no weights, so no fix could be checked."
    if not context.options.check:
        return "With `check=False` no fix could be checked."
    return None
