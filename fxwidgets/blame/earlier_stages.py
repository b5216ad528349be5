"""Ruling out the cheap stages of a target whose last stage is costly."""

from dataclasses import replace

from fxwidgets.blame.symptoms import fails_alike
from fxwidgets.checking.check import check
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult, export
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Target
from fxwidgets.passes.recorder import Recorder


def export_in_stages(
    context: RunContext, request: ExportRequest, recorder: Recorder, group: int
) -> ExportResult:
    """As ``export``, but a failure of the target's first stage is the result."""
    recorded = len(recorder.log)
    in_float = context.with_options(quantizer=None)  # Noise is judged at the end.
    for stage in context.target.earlier_stages()[:1]:
        result = _run_stage(in_float, stage, request, recorder, group)
        if result.failed:
            result.notes.append("Nothing was compiled.")
            return result
        recorder.timeline.truncate(recorded)
    return export(context, request, recorder, group)


def at_earliest_stage(context: RunContext, failed: ExportResult) -> ExportResult:
    """The failure as the earliest stage shows it, where a search costs least."""
    stages = () if failed.stage else context.target.earlier_stages()
    results = (_run_stage(context, stage, failed.request) for stage in stages)
    return next((result for result in results if fails_alike(failed, result)), failed)


def _run_stage(
    context: RunContext,
    stage: Target,
    request: ExportRequest,
    recorder: Recorder | None = None,
    group: int = 0,
) -> ExportResult:
    context = replace(context, target=stage)
    result = export(context, request, recorder, group)
    check(context, result)
    return replace(result, stage=stage)


def stage_note(target: Target, stage: Target) -> str:
    return (
        f"The fault shows as early as {stage.title}. The search left out the later "
        f"stages of {target.title}, which may have faults of their own."
    )
