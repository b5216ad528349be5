"""What to report when the child process of a run crashes or times out."""

import logging
import re
from itertools import dropwhile

from fxwidgets.blame.reproducers import with_model_reproducer
from fxwidgets.blame.statuses import marked
from fxwidgets.compat.modules import MODULE_CALL
from fxwidgets.compat.stacks import user_location
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.eager.models import name_of
from fxwidgets.eager.observing import ModulePaths
from fxwidgets.eager.places import place_of_lines
from fxwidgets.eager.tree import EagerTrace
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit
from fxwidgets.records.diagnostics import Diagnostic, Diagnostics, Section
from fxwidgets.records.modules import Status, amended
from fxwidgets.records.report import Outcome
from fxwidgets.running.isolation import ChildFailure
from fxwidgets.running.job import Job
from fxwidgets.running.report_builder import ReportBuilder

_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


def report_failure(job: Job, builder: ReportBuilder, failure: ChildFailure) -> None:
    """Keep what was found, and add the stage, the module and the stack."""
    if builder.is_concluded:
        note_failure(builder, failure)
        builder.note_unfinished(f"The process {failure.cause}")
        return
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
    sets = dict(enumerate(job.input_sets))
    with log.surviving("writing a reproducer"):
        found = with_model_reproducer(
            found, job.model, sets, job.target, job.options, report.setup
        )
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


def _model_lines(stack: str) -> list[tuple[str, int]]:
    """The lines from the first call of a module on, outermost first."""
    frames = dropwhile(lambda f: f[2] != MODULE_CALL, reversed(_FRAME.findall(stack)))
    return [(file, int(line)) for file, line, _ in frames]
