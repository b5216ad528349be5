"""Exporting submodules one by one, with the arguments that they get in the model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fxwidgets.blame.module_search import ModuleSearch
from fxwidgets.blame.statuses import is_stronger
from fxwidgets.checking.context import MAX_GROUPS, RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.planning import plan_export
from fxwidgets.checking.request import ModulePlan
from fxwidgets.records.events import Event, Progress
from fxwidgets.records.modules import ModuleRecord, Status, amended
from fxwidgets.running.job import Job
from fxwidgets.running.report_builder import ReportBuilder
from fxwidgets.running.stages import eager_run
from fxwidgets.values.comparing import worst


def export_each(job: Job, paths: Sequence[str] | None, builder: ReportBuilder) -> None:
    """Export the modules at ``paths``, or else every submodule that is called."""

    def listen(event: Event) -> None:
        if isinstance(event, Progress):
            builder.emit(event)

    tree = builder.report.modules
    if paths is None:
        paths = [path for path in tree if path and tree[path].calls]
    with eager_run(job, builder) as context:
        for path in paths:
            results, classes = _export(replace(context, listen=listen), path)
            # The root's status is the verdict, which a harness must not overrule.
            changes = _changes(tree[path], results, classes) if path else {}
            builder.found(modules=amended(builder.report.modules, {path: changes}))


def _export(
    context: RunContext, path: str
) -> tuple[list[ExportResult | None], set[str]]:
    """Export a module for each group that calls it, and name any rejected classes."""
    plan, results, classes = ModulePlan((path,)), [], set[str]()
    for indices in context.groups[:MAX_GROUPS]:
        search = ModuleSearch(context, plan_export(context, indices)[1])
        if path in search.call_order:
            recording = search.record(plan)
            results.append(search.export(plan, recording) if recording else None)
            classes |= recording.classes if recording else set()
    return results, classes if context.target.capture.rejects_classes else set()


def _changes(
    record: ModuleRecord, results: list[ExportResult | None], classes: set[str]
) -> dict[str, Any]:
    if not results:
        return {"note": "It is never called itself, so there is nothing to export."}
    exported = [*filter(None, results)]
    if len(exported) < len(results):
        return {"note": "It could not be exported alone. See the diagnostics."}
    changes: dict[str, Any] = {}
    if own := worst(d for result in exported for d in result.differences):
        changes |= {"own_error": own.absolute, "own_close": own.close}
        if record.close is None:
            changes["error"] = own.absolute
    failure = next(filter(None, (result.failure for result in exported)), None)
    if classes and not failure:
        failure = f"It takes or returns a {min(classes)}, which is not a pytree."
    status = Status.FAILS_ALONE if failure else Status.EXPORTED_ALONE
    if is_stronger(status, record.status):
        changes["status"] = status
    if failure:
        changes["note"] = f"It fails when exported alone. {failure}"
        if record.status == Status.EXPORTED_INSIDE:
            changes["note"] += " It does export inside its parent."
    elif "status" not in changes and record.status != status:
        changes["note"] = "It exports alone; its fault shows only inside the model."
    return changes
