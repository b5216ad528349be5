"""Exporting the whole model with some solutions applied."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from fxwidgets.fixes.changes import Changes
from fxwidgets.fixes.search import FixStep
from fxwidgets.fixes.source.functions import Origin
from fxwidgets.fixes.workspace import Workspace
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.events import Event, Listener, Progress
from fxwidgets.records.report import Outcome, Report
from fxwidgets.repairing import problems
from fxwidgets.run import run
from fxwidgets.running.job import Job
from fxwidgets.values.inputs import read_input_set


@dataclass(eq=False)
class Solution:
    """The steps that remove one fault, and those that it hid in its module."""

    steps: list[FixStep]

    @property
    def origins(self) -> set[Origin]:
        """The functions that it rewrites."""
        edited = (step.candidate.function for step in self.steps)
        return {function.origin for function in edited if function}


def steps_of(solutions: Iterable[Solution]) -> list[FixStep]:
    return [step for solution in solutions for step in solution.steps]


def changes_of(workspace: Workspace, solutions: Iterable[Solution]) -> Changes:
    return workspace.changes(step.candidate for step in steps_of(solutions))


@dataclass(frozen=True)
class Round:
    """One export of the whole model.

    Attributes:
        culprits: What is left to fix.
        job: With no fixes, and with any further input sets that show the culprits.
    """

    solutions: Sequence[Solution]
    report: Report
    culprits: Sequence[Culprit]
    job: Job


def make_round(
    job: Job, workspace: Workspace, solutions: Sequence[Solution], listen: Listener
) -> Round:
    """If the program is wrong past a limit, it is run there too, for the culprits."""
    changes = changes_of(workspace, solutions)
    report = run_with(job, changes, listen)
    culprits = report.culprits or problems.decomposition_culprits(report)
    if report.outcome == Outcome.OK and (limits := problems.wrong_limits(report)):
        more = [read_input_set(limit.inputs) for limit in limits]
        job = replace(job, input_sets=[*job.input_sets, *more])
        culprits = run_with(job, changes, listen).culprits
    return Round(solutions, report, [*culprits, *problems.frozen_culprits(report)], job)


def run_with(job: Job, changes: Changes, listen: Listener) -> Report:
    """``listen`` gets only its progress, since the report may not be accepted."""

    def forward(event: Event) -> None:
        if isinstance(event, Progress):
            fixed = ", with the fixes" * bool(changes.candidates)
            listen(replace(event, stage=event.stage + fixed))

    with changes.registered():
        return run(replace(with_options(job, changes), fixes=changes.patch), forward)


def with_options(job: Job, changes: Changes) -> Job:
    """The job with the options that fixes change."""
    if not any(each.options for each in changes.candidates):
        return job
    options = changes.options
    kwargs = {**(job.given.get("exporter_kwargs") or {}), **options["exporter_kwargs"]}
    if "dynamic_shapes" in options:
        kwargs.pop("dynamic_shapes", None)
    return job.changed({**options, "exporter_kwargs": kwargs})
