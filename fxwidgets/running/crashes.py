"""What to report when the child process of a run crashes or times out."""

import logging
import re
from dataclasses import replace
from itertools import dropwhile

import torch

from fxwidgets.blame.statuses import marked
from fxwidgets.checking.reproducer import (
    Reproduction,
    export_reproducer,
    without_options,
)
from fxwidgets.checking.scope_requests import (
    declared_requests,
    part_requests,
    telling_sets,
)
from fxwidgets.compat.modules import MODULE_CALL
from fxwidgets.compat.stacks import user_location
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.eager.models import name_of
from fxwidgets.eager.observing import ModulePaths
from fxwidgets.eager.places import place_of_lines
from fxwidgets.eager.tree import EagerTrace
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.diagnostics import Diagnostic, Diagnostics, Section
from fxwidgets.records.modules import Status, amended
from fxwidgets.records.report import Outcome
from fxwidgets.running.isolation import ChildFailure
from fxwidgets.running.job import Job
from fxwidgets.running.report_builder import ReportBuilder
from fxwidgets.values.nested import has_data

_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


def report_failure(job: Job, builder: ReportBuilder, failure: ChildFailure) -> None:
    """Keep what was found, and add the stage, the module and the stack."""
    paths = ModulePaths(job.model)
    lines = _model_lines(failure.stack)
    path = failure.module
    place = place_of_lines(lines, paths) if path is None else None
    if place and len(place.modules) == 1:
        path = place.modules[0]
    fault = catalogue.TIMEOUT if failure.timed_out else catalogue.CRASH
    found = culprit(
        fault.format(cause=failure.cause),
        f"The stage was: {builder.stage}.",
        module=path,
        location=None if path is None else user_location(lines),
        module_type=None if path is None else name_of(paths.modules[path]),
        traceback=failure.stack or None,
    )
    report, log = builder.report, DiagnosticLog()
    with log.surviving("writing a reproducer"):
        found = _with_reproducer(found, job, report.setup)
    builder.found(diagnostics=Diagnostics((*report.diagnostics, *log.result())))
    tree = report.modules
    if not tree:
        tree = EagerTrace(paths, [], []).tree()
        tree = amended(tree, {each: {"status": Status.NOT_TRIED} for each in tree})
    builder.found(
        outcome=Outcome.CRASHED,
        culprits=[*report.culprits, found],
        modules=marked(tree, culprits=[found]),
    )
    note_failure(builder, failure)
    builder.note(f"It ended at: {builder.stage}.")


def note_failure(builder: ReportBuilder, failure: ChildFailure) -> None:
    """Add a diagnostic with the stack."""
    message = f"The process {failure.cause}. The stage was: {builder.stage}."
    stack = failure.stack or "The process had no time to give one."
    sections = (Section("Python stack", stack),)
    found = Diagnostic("crashed", logging.ERROR, message, sections=sections)
    builder.found(diagnostics=Diagnostics((*builder.report.diagnostics, found)))


def _with_reproducer(found: Culprit, job: Job, setup: str | None) -> Culprit:
    """The script has the whole model, since recording a part's calls would run it."""
    model, options = job.model, job.options
    input_sets = telling_sets(dict(enumerate(job.input_sets)), None)
    requests = None
    if not options.infers_shapes:
        requests = declared_requests(model, input_sets, options.dynamic_shapes)
    calls = {index: [each] for index, each in input_sets.items()}
    what = Reproduction(
        module=model,
        target=without_options(job.target, ()),
        options=options,
        tolerance=options.tolerance.for_result(torch.ones(1)),
        setup=setup,
        has_data=all(map(has_data, model.parameters())),
    )
    script = export_reproducer(found, what, requests or part_requests(model, calls))
    return replace(found, script=script)


def _model_lines(stack: str) -> list[tuple[str, int]]:
    """The lines from the first call of a module on, outermost first."""
    frames = dropwhile(lambda f: f[2] != MODULE_CALL, reversed(_FRAME.findall(stack)))
    return [(file, int(line)) for file, line, _ in frames]
