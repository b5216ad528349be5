"""Exporting submodules one by one, with the arguments that they get in the model."""

from collections.abc import Sequence
from typing import Any

from fxwidgets.blame.case import Case, Experiment
from fxwidgets.blame.scenes import Scene
from fxwidgets.blame.statuses import is_stronger
from fxwidgets.records.events import Event, Progress
from fxwidgets.records.modules import ModuleRecord, Status, amended
from fxwidgets.running.journal import Journal
from fxwidgets.running.study import MAX_GROUPS, Study, plan


def export_each(study: Study, journal: Journal, paths: Sequence[str] | None) -> None:
    """Try the modules at ``paths``, or else every submodule that is called."""

    def listen(event: Event) -> None:
        if isinstance(event, Progress):
            journal.tell(event)

    tree = journal.report.modules
    for path in [p for p in tree if p and tree[p].calls] if paths is None else paths:
        experiments = []
        for indices in study.groups[:MAX_GROUPS]:
            case = Case(study.rig, study.eager.trace, plan(study, indices)[1], listen)
            if path in case.call_order:
                experiments.append(case.experiment(Scene((path,))))
        # The root's status is the verdict, which a harness must not overrule.
        minds = study.rig.target.capture.rejects_classes
        changes = _changes(tree[path], experiments, minds_classes=minds) if path else {}
        journal.found(modules=amended(journal.report.modules, {path: changes}))


def _changes(
    record: ModuleRecord, experiments: list[Experiment | None], *, minds_classes: bool
) -> dict[str, Any]:
    if not experiments:
        return {"note": "It is never called itself, so there is nothing to export."}
    attempts = [experiment.attempt for experiment in experiments if experiment]
    if len(attempts) < len(experiments):
        return {"note": "It could not be tried alone. See the diagnostics."}
    errors = [d.absolute for done in attempts for d in done.differences]
    changes: dict[str, Any] = {"error": max(errors)} if errors else {}
    failure = next(filter(None, (done.failure for done in attempts)), None)
    classes = {c for e in experiments if e and e.recording for c in e.recording.classes}
    if classes and minds_classes and not failure:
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
