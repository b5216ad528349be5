"""A repair, from top to bottom."""

import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.planning import plan_export
from fxwidgets.fixes import problems
from fxwidgets.fixes.attempts import AttemptLog
from fxwidgets.fixes.changes import Changes
from fxwidgets.fixes.results import with_fixes
from fxwidgets.fixes.search import FixSearch, Step, fault_of
from fxwidgets.fixes.trial import Trial, plan_for
from fxwidgets.fixes.workspace import Workspace
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.diagnostics import Diagnostic, Diagnostics
from fxwidgets.records.events import Concluded, Event, Listener, Progress, ignore
from fxwidgets.records.fixes import AttemptResult
from fxwidgets.records.report import Outcome, Report
from fxwidgets.run import run
from fxwidgets.running.crashes import note_failure, report_failure
from fxwidgets.running.isolation import run_in_child
from fxwidgets.running.job import Job, prepare
from fxwidgets.running.progress import progress_bar
from fxwidgets.running.report_builder import ReportBuilder
from fxwidgets.running.stages import eager_run
from fxwidgets.targets import registry
from fxwidgets.values.inputs import read_input_set

MAX_ROUNDS = 16

_Solution = list[Step]
"""The steps that remove one fault, and those that it hid in its module."""


def repair(model: object, inputs: object, **options: Any) -> Report:
    """Look for fixes with which a model exports, and check each against the model.

    It takes the arguments of ``explore``. The report is that of the model with its
    ``fixes`` applied, and its ``export_script()`` applies them. The model and its
    files stay as they are.

    >>> import torch
    >>> class Gate(torch.nn.Module):
    ...     def forward(self, x):
    ...         return x if x.sum() > 0 else -x
    >>> report = repair(Gate().eval(), torch.ones(3, 4), progress=False)
    >>> report.outcome, report.fixes[0].summary
    ('ok', 'Choose with `torch.where`, in `Gate.forward`.')
    """
    job = prepare(model, inputs, options)
    with progress_bar(shown=job.options.progress) as listen:
        return run_repair(job, listen)


def run_repair(job: Job, listen: Listener, shown: Report | None = None) -> Report:
    """Repair the job's model. ``listen`` gets each attempt, and each better report.

    Args:
        shown: The report that the listener has, which stays until the first is made.
    """
    builder, start = (
        ReportBuilder(shown or job.first_report(), listen),
        time.perf_counter(),
    )
    try:
        if not job.options.is_isolated:
            _repair(job, builder)
        elif failure := run_in_child(partial(_repair, job), builder, job):
            if builder.is_concluded:
                note_failure(builder, failure)
                builder.note(_stopped(f"The process {failure.cause}", builder))
            else:
                builder.found(**_fields_of(job.first_report()))
                report_failure(job, builder, failure)
    except KeyboardInterrupt:
        builder.note(_stopped("The repair was stopped", builder))
        raise
    finally:
        builder.found(seconds=time.perf_counter() - start)
    return builder.report


def _stopped(what: str, builder: ReportBuilder) -> str:
    return (
        f"{what} at: {builder.stage}. Only the fixes listed have been checked in full."
    )


def _repair(job: Job, builder: ReportBuilder) -> None:
    with closing(Workspace(job.model)) as workspace:
        rounds = _Rounds(job, builder, workspace)
        for _ in range(MAX_ROUNDS):
            if not rounds.advance():
                break
        rounds.finish()


@dataclass(frozen=True)
class _Round:
    """An export of the whole model, with some solutions applied.

    Attributes:
        culprits: What is left to fix.
        job: With no fixes, and with any further input sets that show the culprits.
    """

    solutions: Sequence[_Solution]
    report: Report
    culprits: Sequence[Culprit]
    job: Job


class _Rounds:
    """Finds solutions in modules, and keeps those that the whole model bears out."""

    def __init__(self, job: Job, builder: ReportBuilder, workspace: Workspace) -> None:
        plain = replace(job.options, isolate=False, timeout=None)
        self._job = replace(
            job, options=plain, given={**job.given, "isolate": False, "timeout": None}
        )
        self._builder, self._workspace = builder, workspace
        self._log = AttemptLog(workspace, builder.emit)
        self._refuted: set[tuple[Hashable, str]] = set()
        self._unsolved: set[Hashable] = set()
        self._errors: list[Diagnostic] = []
        self._pending: list[_Solution] = []
        self._is_one_at_a_time = False
        self._accept(self._export([]))
        builder.emit(Concluded())

    def advance(self) -> bool:
        """Make one round, and say whether there was anything to try."""
        best, solutions = self._best, self._solutions()
        if not solutions:
            return False
        after = self._export([*best.solutions, *solutions])
        reasons = [
            problems.refutation(self._workspace, each, after.report, after.culprits)
            for each in solutions
        ]
        if not any(reasons) and (harm := problems.harm(best.report, after.report)):
            self._is_one_at_a_time = True
            reasons = [harm] if len(solutions) == 1 else [None] * len(solutions)
        elif not any(reasons):
            self._pending = []
            self._accept(after)
            return True
        self._pending = [
            s for s, why in zip(solutions, reasons, strict=True) if not why
        ]
        for solution, reason in zip(solutions, reasons, strict=True):
            if reason:
                self._withdraw(solution, reason)
        return True

    def finish(self) -> None:
        for step in (step for solution in self._pending for step in solution):
            self._log.withdraw(
                step.attempt, f"The repair stops after {MAX_ROUNDS} rounds."
            )
        if self._best.report.outcome not in (Outcome.OK, Outcome.EAGER_FAILED):
            self._try_other_exporter()
        if self._errors:
            known = self._builder.report.diagnostics
            self._builder.found(diagnostics=Diagnostics((*known, *self._errors)))

    def _solutions(self) -> list[_Solution]:
        """Those to add in the next round: any that still await one, and new ones."""
        best, workspace = self._best, self._workspace
        if self._is_one_at_a_time and self._pending:
            for step in (step for solution in self._pending[1:] for step in solution):
                self._log.withdraw(
                    step.attempt, "It is tried again in a round of its own."
                )
            return self._pending[:1]
        solutions = [*self._pending]
        faults = problems.by_fault(workspace, best.culprits)
        faults = [f for f in faults if fault_of(workspace, f[0]) not in self._unsolved]
        if not faults:
            return solutions
        with self._eager_run() as context:
            for same in faults:
                if self._is_one_at_a_time and solutions:
                    break
                if not self._is_covered(same, solutions):
                    solutions += filter(
                        None, [self._solution(context, same, solutions)]
                    )
        return solutions

    def _is_covered(self, same: list[Culprit], solutions: list[_Solution]) -> bool:
        """Whether this round has a fix for it, or for its function, which moves it."""
        workspace, first = self._workspace, same[0]
        fault, origin = (
            fault_of(workspace, first),
            workspace.line_of(first.file, first.line).origin,
        )
        steps = [(s, at, step) for s in solutions for at, step in enumerate(s)]
        for solution, at, step in steps:
            if fault_of(workspace, step.culprits[0]) == fault:
                solution[at] = replace(step, culprits=[*same, *step.culprits])
                return True
        edited = (step.candidate.function for *_, step in steps)
        return any(function and function.origin == origin for function in edited)

    def _solution(
        self, context: RunContext, same: list[Culprit], others: Sequence[_Solution]
    ) -> _Solution:
        best, first, steps = self._best, same[0], _Solution()
        with context.diagnostics.surviving("looking for a fix"):
            if reason := _why_nothing_can_be_checked(context, best.report):
                self._log.add(first, "Look for a fix", AttemptResult.DECLINED, reason)
            else:
                trial = self._trial(context, same)
                search = FixSearch(trial, self._workspace, self._log, self._refuted)
                steps = search.steps_for(
                    first, self._changes([*best.solutions, *others])
                )
        if not steps:
            self._unsolved.add(fault_of(self._workspace, first))
            return []
        return [replace(steps[0], culprits=same), *steps[1:]]

    def _trial(self, context: RunContext, same: list[Culprit]) -> Trial:
        """On a group of input sets that calls the culprit's module, and that failed."""
        calls, path = context.eager_run.trace.module_calls, same[0].module or ""
        calling = {call.input_set for call in calls if call.path == path}
        report = self._best.report
        failed = {
            i for g in report.groups if g.outcome != Outcome.OK for i in g.input_sets
        }
        failed |= {*range(len(self._job.input_sets), len(context.runner.input_sets))}
        group = max(
            context.groups, key=lambda g: (bool(calling & {*g}), bool(failed & {*g}))
        )
        _, whole = plan_export(context, group)
        unsolved = [
            each.module
            for each in self._best.culprits
            if each.module and fault_of(self._workspace, each) in self._unsolved
        ]
        decomposes = report.outcome == Outcome.OK and not problems.wrong_limits(report)
        return Trial(
            context, whole, plan_for(context, same, unsolved), decomposes=decomposes
        )

    @contextmanager
    def _eager_run(self) -> Iterator[RunContext]:
        """The unpatched model's. Of its diagnostics, only fxwidgets' own bugs matter."""
        changes = self._changes(self._best.solutions)
        job, builder = (
            _with_options(self._best.job, changes),
            ReportBuilder(Report(), ignore),
        )
        with eager_run(job, builder) as context:
            yield context
        self._errors += [
            d for d in builder.report.diagnostics if d.rule == "internal-error"
        ]

    def _export(self, solutions: Sequence[_Solution]) -> _Round:
        job, changes = self._job, self._changes(solutions)
        report = self._run(job, changes)
        culprits = report.culprits or problems.decomposition_culprits(report)
        if report.outcome == Outcome.OK and (limits := problems.wrong_limits(report)):
            more = [read_input_set(limit.inputs) for limit in limits]
            job = replace(job, input_sets=[*job.input_sets, *more])
            culprits = self._run(job, changes).culprits
        return _Round(solutions, report, culprits, job)

    def _run(self, job: Job, changes: Changes) -> Report:
        def listen(event: Event) -> None:
            if isinstance(event, Progress):
                fixed = ", with the fixes" * bool(changes.candidates)
                self._builder.emit(replace(event, stage=event.stage + fixed))

        with changes.registered():
            return run(
                replace(_with_options(job, changes), fixes=changes.patch), listen
            )

    def _changes(self, solutions: Sequence[_Solution]) -> Changes:
        return self._workspace.changes(s.candidate for each in solutions for s in each)

    def _accept(self, best: _Round) -> None:
        self._best = best
        steps = [step for solution in best.solutions for step in solution]
        report = with_fixes(self._workspace, best.report, steps)
        report = replace(report, attempts=(*self._log.attempts,), seconds=0.0)
        self._builder.found(**_fields_of(report))

    def _withdraw(self, solution: _Solution, reason: str) -> None:
        """Also drop the pending solutions that rewrite further what it rewrote."""
        last = solution[-1]
        self._refuted.add(
            (fault_of(self._workspace, last.culprits[0]), last.candidate.summary)
        )
        origins = {
            s.candidate.function.origin for s in solution if s.candidate.function
        }
        built_on = [
            other
            for other in self._pending
            if any(
                s.candidate.function and s.candidate.function.origin in origins
                for s in other
            )
        ]
        self._pending = [each for each in self._pending if each not in built_on]
        for step in (step for each in (solution, *built_on) for step in each):
            self._log.withdraw(step.attempt, reason)

    def _try_other_exporter(self) -> None:
        """Only say whether it works: the verdict is about the user's own exporter."""
        name = self._job.target.alternative
        if name not in registry.installed_names():
            return
        summary, solutions = f'Export with `exporter="{name}"`', self._best.solutions
        portable = [
            each for each in solutions if not any(s.candidate.options for s in each)
        ]
        self._log.begin(f"Trying: {summary}")
        try:
            job = self._job.changed({"exporter": name})
        except (TypeError, ValueError) as error:
            self._log.add(None, summary, AttemptResult.DECLINED, str(error))
            return
        for kept in ([], portable) if portable else ([],):
            report = self._run(job, self._changes(kept))
            if report.outcome == Outcome.OK and report.compared:
                how = "with these fixes" if kept else "with no fix"
                limits = "".join(f" Its limit: {each.text}." for each in report.limits)
                works = f'`exporter="{name}"` exports the model {how}, and matches eager.{limits}'
                self._builder.note(works)
                detail = "It works, but changing the exporter is left to you."
                self._log.add(None, summary, AttemptResult.SUGGESTED, detail)
                return
        failure = next(
            (g.failure for g in report.groups if g.failure), report.outcome.value
        )
        self._log.add(None, summary, AttemptResult.REJECTED, f"It fails too: {failure}")


def _with_options(job: Job, changes: Changes) -> Job:
    options = changes.options
    kwargs = {**(job.given.get("exporter_kwargs") or {}), **options["exporter_kwargs"]}
    if not any(each.options for each in changes.candidates):
        return job
    if "dynamic_shapes" in options:
        kwargs.pop("dynamic_shapes", None)
    return job.changed({**options, "exporter_kwargs": kwargs})


def _why_nothing_can_be_checked(context: RunContext, report: Report) -> str | None:
    if report.outcome == Outcome.EAGER_FAILED:
        return "The model fails in eager mode, so a fix has nothing to agree with."
    if not context.has_data:
        return "The model has no weights, so no fix could be checked."
    if not context.options.check:
        return "With `check=False` no fix could be checked."
    return None


def _fields_of(report: Report) -> dict[str, Any]:
    return {each.name: getattr(report, each.name) for each in fields(report)}
