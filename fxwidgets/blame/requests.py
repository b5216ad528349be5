"""From a harness to a trial of it, and back to results that name the model's parts."""

from contextlib import suppress
from dataclasses import replace

from fxwidgets.blame.eager_runs import EagerRuns
from fxwidgets.blame.harness import Harness
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import ExportRequest
from fxwidgets.eager.shape_specs import Axes, varying_axes
from fxwidgets.values.inputs import InputSet


def harness_request(harness: Harness, primary: int, eager: EagerRuns) -> ExportRequest:
    """A trial on the input sets that the harness runs on in eager mode.

    Raises:
        Exception: Whatever it raises on ``primary``, whose Python values it has.
    """
    runner = eager.context.runner

    def run(index: int) -> InputSet:
        with runner.fresh(), eager.export_flags(), harness.call_context():
            runner.call(harness, harness.input_sets[index].copy())
        return harness.input_sets[index]

    input_sets = {primary: run(primary)}
    for index in harness.input_sets.keys() - {primary}:
        with suppress(Exception):
            input_sets[index] = run(index)
    axes, auto = _axes(harness, [*input_sets.values()], eager.request)
    request = ExportRequest.dynamic(harness, input_sets, axes, auto)
    if request.example != primary:  # Its outputs are those of the run that is exported.
        harness.forget_events()
        run(request.example)
    return replace(
        request,
        input_sets=dict(sorted(input_sets.items())),
        call_context=harness.call_context,
        export_flags=eager.export_flags,
    )


def frees_other_axes(whole: ExportRequest) -> bool:
    """Whether the user's specification is not just what the input sets vary."""
    return whole.axes != varying_axes([*whole.input_sets.values()])


def name_differences(result: ExportResult, harness: Harness) -> None:
    """Say of each difference which value of which module it is about."""
    names = {f"output[{i}]": str(event) for i, event in enumerate(harness.events)}
    for index, found in enumerate(result.differences):
        if name := names.get(found.name):
            is_missing = "f32[]" in (found.problem or "")  # The harness's scalar NaN.
            problem = "computed on one side only" if is_missing else found.problem
            result.differences[index] = replace(found, name=name, problem=problem)


def _axes(
    harness: Harness, input_sets: list[InputSet], whole: ExportRequest
) -> tuple[Axes, Axes]:
    """The axes that must be dynamic, and those that torch may decide about."""
    axes = varying_axes(input_sets)
    if not frees_other_axes(whole):
        return axes, [()] * len(axes)
    # There is no telling which sizes further inside follow from those axes.
    for position, own in zip(harness.root_inputs, whole.axes, strict=False):
        axes[position] = tuple({*axes[position], *own})
    return axes, [
        tuple(axis for axis in range(tensor.dim()) if axis not in dynamic)
        for tensor, dynamic in zip(input_sets[0].args, axes, strict=True)
    ]
