"""What to report when the child process of a run has died."""

import logging
import re

from fxwidgets.blame.statuses import marked
from fxwidgets.compat.modules import MODULE_CALL
from fxwidgets.compat.stacks import user_location
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.records.culprits import Reproducer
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
    fault = catalogue.TIMEOUT if death.timed_out else catalogue.CRASH
    found = culprit(
        fault.format(cause=death.cause),
        f"The stage was: {journal.stage}.",
        module=path,
        location=None if path is None else user_location(lines),
        module_type=None if path is None else name_of(paths.modules[path]),
        traceback=death.stack or None,
        script=_reproducer(),
    )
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


def _reproducer() -> Reproducer:
    script = Script()
    script.imports = {"import faulthandler", "import fxwidgets"}
    script.missing.append("`model` and `inputs`.")
    body = (
        "faulthandler.enable()\n"
        "model, inputs = ..., ...\n"
        "print(fxwidgets.explore(model, inputs))"
    )
    headline = "This may take the process down, so run it as a script."
    return Reproducer(script.text(headline, [body]))


def _model_lines(stack: str) -> list[tuple[str, int]]:
    """The lines from the first call of a module on, outermost first."""
    frames = _FRAME.findall(stack)[::-1]
    names = [name for _, _, name in frames]
    start = names.index(MODULE_CALL) if MODULE_CALL in names else len(names)
    return [(file, int(line)) for file, line, _ in frames[start:]]


def _untried(paths: ModulePaths) -> ModuleTree:
    tree = Trace(paths, [], []).tree()
    return amended(tree, {path: {"status": Status.NOT_TRIED} for path in tree})
