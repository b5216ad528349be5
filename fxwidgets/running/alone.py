"""Exporting submodules one by one, with the arguments that they get in the model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fxwidgets.blame.case import Case
from fxwidgets.blame.statuses import is_stronger
from fxwidgets.checking.context import MAX_GROUPS, RunContext
from fxwidgets.checking.export import Attempt
from fxwidgets.checking.planning import plan
from fxwidgets.checking.request import Scene
from fxwidgets.records.events import Event, Progress
from fxwidgets.records.modules import ModuleRecord, Status, amended
from fxwidgets.running.journal import Journal


def export_each(
    context: RunContext, journal: Journal, paths: Sequence[str] | None
) -> None:
    """Try the modules at ``paths``, or else every submodule that is called."""

    def listen(event: Event) -> None:
        if isinstance(event, Progress):
            journal.tell(event)

    tree = journal.report.modules
    for path in [p for p in tree if p and tree[p].calls] if paths is None else paths:
        experiments, classes = [], set[str]()
        for indices in context.groups[:MAX_GROUPS]:
            case = Case(replace(context, listen=listen), plan(context, indices)[1])
            if path in case.call_order:
                recording = case.record(scene := Scene((path,)))
                experiments.append(
                    case.experiment(scene, recording) if recording else None
                )
                classes |= recording.classes if recording else set()
        # The root's status is the verdict, which a harness must not overrule.
        rejected = classes if context.target.capture.rejects_classes else set()
        changes = _changes(tree[path], experiments, rejected) if path else {}
        journal.found(modules=amended(journal.report.modules, {path: changes}))


def _changes(
    record: ModuleRecord, experiments: list[Attempt | None], classes: set[str]
) -> dict[str, Any]:
    if not experiments:
        return {"note": "It is never called itself, so there is nothing to export."}
    attempts = [*filter(None, experiments)]
    if len(attempts) < len(experiments):
        return {"note": "It could not be tried alone. See the diagnostics."}
    errors = [d.absolute for done in attempts for d in done.differences]
    changes: dict[str, Any] = {"error": max(errors)} if errors else {}
    failure = next(filter(None, (done.failure for done in attempts)), None)
    if classes and not failure:
        failure = f"It takes or returns a {min(classes)}, which an export cannot open."
    status = Status.FAILS_ALONE if failure else Status.EXPORTED_ALONE
    if is_stronger(status, record.status):
        changes["status"] = status
    if failure:
        is_harmless = record.status == Status.EXPORTED_INSIDE
        changes["note"] = (
            f"Alone it fails. {failure}" + " It does no harm where it is." * is_harmless
        )
    elif "status" not in changes and record.status != status:
        changes["note"] = "Alone it exports; its fault shows only in the model."
    return changes
