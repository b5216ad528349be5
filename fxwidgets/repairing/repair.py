"""A repair, from top to bottom."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import fields, replace
from functools import partial
from typing import Any

from fxwidgets.fixes.attempts import AttemptLog
from fxwidgets.fixes.workspace import Workspace
from fxwidgets.records.diagnostics import Diagnostics
from fxwidgets.records.events import Concluded, Listener
from fxwidgets.records.report import Outcome, Report
from fxwidgets.repairing import problems
from fxwidgets.repairing.other_exporter import try_other_exporter
from fxwidgets.repairing.proposals import Proposer
from fxwidgets.repairing.results import with_fixes
from fxwidgets.repairing.rounds import Round, Solution, make_round, steps_of
from fxwidgets.running.crashes import note_failure, report_failure
from fxwidgets.running.isolation import run_in_child
from fxwidgets.running.job import Job, prepare
from fxwidgets.running.progress import progress_bar
from fxwidgets.running.report_builder import ReportBuilder

MAX_ROUNDS = 16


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
    job.require_export("A repair")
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
    return f"{what} at: {builder.stage}. There may be fixes that it did not get to."


def _repair(job: Job, builder: ReportBuilder) -> None:
    if job.options.is_isolated:  # This is the child process.
        job = job.changed({"isolate": False, "timeout": None})
    with closing(Workspace(job.model)) as workspace:
        repairer = _Repairer(job, builder, workspace)
        builder.emit(Concluded())
        for _ in range(MAX_ROUNDS):
            if not repairer.advance():
                break
        repairer.finish()


class _Repairer:
    """Keeps the solutions that an export of the whole model bears out."""

    def __init__(self, job: Job, builder: ReportBuilder, workspace: Workspace) -> None:
        self._job, self._builder, self._workspace = job, builder, workspace
        self._log = AttemptLog(workspace, builder.emit)
        self._proposer = Proposer(workspace, self._log)
        self._pending: list[Solution] = []  # Those that await a round.
        self._is_one_at_a_time = False
        self._unfixed = make_round(job, workspace, [], builder.emit)
        self._accept(self._unfixed)

    def advance(self) -> bool:
        """Make one round, and say whether there was anything to try."""
        best, workspace = self._best, self._workspace
        if not (self._is_one_at_a_time and self._pending):
            self._pending = self._proposer.propose(best, self._pending)
        if not (tried := self._pending[: 1 if self._is_one_at_a_time else None]):
            return False
        after = make_round(
            self._job, workspace, [*best.solutions, *tried], self._builder.emit
        )
        refuted = {
            each: reason
            for each in tried
            if (
                reason := problems.refutation(
                    workspace, each.steps, after.report, after.culprits
                )
            )
        }
        harm = None
        if not refuted:
            harm = problems.harm(
                best.report, after.report
            ) or self._proposer.disagreement(after)
        if harm and tried[1:]:  # Find out which of them does it.
            self._is_one_at_a_time = True
        elif harm or refuted:
            for solution, reason in (refuted or {tried[0]: harm or ""}).items():
                self._withdraw(solution, reason)
        else:
            del self._pending[: len(tried)]
            self._accept(after)
        return True

    def finish(self) -> None:
        builder, best = self._builder, self._best
        self._drop(self._pending, f"A repair stops after {MAX_ROUNDS} rounds.")
        is_left = best.culprits or best.report.outcome != Outcome.OK
        if is_left and best.report.outcome != Outcome.EAGER_FAILED:
            works = try_other_exporter(best, self._workspace, self._log, builder.emit)
            builder.note(*filter(None, [works]))
        known = builder.report.diagnostics
        builder.found(diagnostics=Diagnostics((*known, *self._proposer.errors)))

    def _accept(self, best: Round) -> None:
        self._best, steps = best, steps_of(best.solutions)
        report = with_fixes(self._workspace, best.report, steps, self._unfixed.report)
        report = replace(report, attempts=(*self._log.attempts,), seconds=0.0)
        self._builder.found(**_fields_of(report))

    def _withdraw(self, solution: Solution, reason: str) -> None:
        """Any that rewrite further what it rewrote go with it, to be found again."""
        self._proposer.refuted.add(solution.steps[-1].choice(self._workspace))
        built_on = [each for each in self._pending if each.origins & solution.origins]
        self._drop([solution, *built_on], reason)

    def _drop(self, solutions: Sequence[Solution], reason: str) -> None:
        self._pending = [each for each in self._pending if each not in solutions]
        for step in steps_of(solutions):
            self._log.withdraw(step.attempt, reason)


def _fields_of(report: Report) -> dict[str, Any]:
    return {each.name: getattr(report, each.name) for each in fields(report)}
