"""What to report when the child process of a run has died."""

import logging
import re
from dataclasses import replace
from typing import Any

from fxwidgets.blame.statuses import marked
from fxwidgets.blame.wording import culprit
from fxwidgets.compat.stacks import user_location
from fxwidgets.records.culprits import Kind, Reproducer
from fxwidgets.records.diagnostics import Diagnostic, Diagnostics, Section
from fxwidgets.records.modules import ModuleTree, Status, amended
from fxwidgets.records.report import Outcome
from fxwidgets.running.isolation import Death
from fxwidgets.running.job import Job
from fxwidgets.running.journal import Journal
from fxwidgets.tracing.observing import ModulePaths
from fxwidgets.tracing.places import place_of_lines
from fxwidgets.tracing.subjects import name_of
from fxwidgets.tracing.tree import Trace

_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


def report_death(job: Job, journal: Journal, death: Death) -> None:
    """Keep what was found, and add the stage, the module and the stack."""
    paths = ModulePaths(job.model)
    lines = _model_lines(death.stack)
    path = death.module
    if (
        path is None
        and (place := place_of_lines(lines, paths))
        and len(place.modules) == 1
    ):
        path = place.modules[0]
    words: dict[str, Any] = {"reason": f"was running when the process {death.cause}"}
    if death.timed_out:
        words["advice"] = (
            "If it is only slow, raise `timeout`. If not, look for an endless loop."
        )
    found = culprit(
        Kind.CRASH,
        path,
        None if path is None else user_location(lines),
        f"The stage was: {journal.stage}.",
        module_type=None if path is None else name_of(paths.modules[path]),
        **words,
    )
    script = Reproducer(_SCRIPT)
    found = replace(found, traceback=death.stack or None, script=script)
    report = journal.report
    tree = report.modules or _untried(paths)
    journal.found(
        outcome=Outcome.CRASHED,
        culprits=[*report.culprits, found],
        modules=marked(tree, culprits=[found]),
    )
    note_death(journal, death)
    journal.note(f"It ended at: {journal.stage}.")


def note_death(journal: Journal, death: Death) -> None:
    """Add a diagnostic with the stack."""
    message = f"The process {death.cause}. The stage was: {journal.stage}."
    stack = Section(
        "Python stack", death.stack or "The process had no time to give one."
    )
    found = Diagnostic("crashed", logging.ERROR, message, sections=(stack,))
    journal.found(diagnostics=Diagnostics((*journal.report.diagnostics, found)))


_SCRIPT = """\
# Fill in: `model` and `inputs`. This may take the process down, so run it as a script.
import faulthandler

import fxwidgets

faulthandler.enable()
model, inputs = ..., ...
print(fxwidgets.explore(model, inputs))
"""


def _model_lines(stack: str) -> list[tuple[str, int]]:
    """The lines from the first call of a module on, outermost first."""
    frames = _FRAME.findall(stack)[::-1]
    names = [name for _, _, name in frames]
    start = names.index("_call_impl") if "_call_impl" in names else len(names)
    return [(file, int(line)) for file, line, _ in frames[start:]]


def _untried(paths: ModulePaths) -> ModuleTree:
    tree = Trace(paths, [], []).tree()
    return amended(tree, {path: {"status": Status.NOT_TRIED} for path in tree})
