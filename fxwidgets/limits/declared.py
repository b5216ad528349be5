"""Failing an export that does not hold where the user declared that it would."""

from dataclasses import replace

from fxwidgets.checking.calling import LoadedProgram
from fxwidgets.checking.check import check_loaded
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.limits import wording
from fxwidgets.limits.search import LimitResult
from fxwidgets.records.report import Outcome


def fail_export(
    context: RunContext,
    result: ExportResult,
    loaded: LoadedProgram,
    found: LimitResult,
    first_index: int,
) -> list[str]:
    """Make the failed probes input sets, so that blame treats them as any others.

    Returns:
        A note on each, since the user did not give it.
    """
    if not found.faults:
        result.outcome, result.error = Outcome.EXPORT_FAILED, found.fixed_axis
        return []
    request, probes = result.request, dict(enumerate(found.faults, first_index))
    input_sets, originals = {**request.input_sets}, {**request.eager_input_sets}
    for index, probe in probes.items():
        assert probe.inputs is not None
        input_sets[index], originals[index] = (
            probe.rewritten or probe.inputs,
            probe.inputs,
        )
    result.request = replace(request, input_sets=input_sets, originals=originals)
    result.differences = []
    check_loaded(context, result, loaded)
    return [
        f"Input set {index} is a probe of the declared dynamic shapes: input set "
        f"{request.example} resized to {wording.sizes(probe.moves)}."
        for index, probe in probes.items()
    ]
