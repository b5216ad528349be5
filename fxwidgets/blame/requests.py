"""The export request for a harness, and its results in the model's terms."""

from contextlib import suppress
from dataclasses import replace

from fxwidgets.blame.eager_runs import EagerRuns
from fxwidgets.blame.harness import Harness
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import ExportRequest
from fxwidgets.eager.shape_specs import Axes, varying_axes
from fxwidgets.values.inputs import InputSet


def harness_request(harness: Harness, primary: int, eager: EagerRuns) -> ExportRequest:
    """A request to export the harness, with the input sets that it runs on eagerly.

    Raises:
        Exception: Whatever it raises on ``primary``, whose Python values are baked in.
    """
    runner = eager.context.runner

    def run(index: int) -> InputSet:
        with runner.fresh(), eager.export_flags(), harness.call_context():
            runner.call(harness, harness.input_sets[index].copy())
        return harness.input_sets[index]

    try:
        input_sets = {primary: run(primary)}
    except Exception:  # A caller may read the weights of a module that is stubbed.
        if not harness.keep_members():
            raise
        input_sets = {primary: run(primary)}
    for index in harness.input_sets.keys() - {primary}:
        with suppress(Exception):
            input_sets[index] = run(index)
    axes, auto = _axes(harness, [*input_sets.values()], eager.request)
    request = ExportRequest.dynamic(harness, input_sets, axes, auto)
    if request.example != primary:  # The example must define the outputs.
        harness.reset_output_specs()
        run(request.example)
    return replace(
        request,
        input_sets=dict(sorted(input_sets.items())),
        call_context=harness.call_context,
        export_flags=eager.export_flags,
        fast_paths=False,
        recovers=harness.plan.roots == ("",) and not harness.plan.outputs,
    )


def has_custom_axes(request: ExportRequest) -> bool:
    """Whether the dynamic axes differ from those that vary between the input sets."""
    return request.axes != varying_axes([*request.input_sets.values()])


def name_differences(result: ExportResult, harness: Harness) -> None:
    """Name each difference after the module's value that the flat output holds."""
    names = {f"output[{i}]": str(spec) for i, spec in enumerate(harness.output_specs)}
    for index, found in enumerate(result.differences):
        if name := names.get(found.name):
            is_missing = "f32[]" in (found.problem or "")  # The harness's scalar NaN.
            problem = "computed on one side only" if is_missing else found.problem
            result.differences[index] = replace(found, name=name, problem=problem)


def _axes(
    harness: Harness, input_sets: list[InputSet], request: ExportRequest
) -> tuple[Axes, Axes]:
    """The axes that must be dynamic, and those to mark ``Dim.AUTO``."""
    axes = varying_axes(input_sets)
    if not has_custom_axes(request):
        return axes, [()] * len(axes)
    # Any size inside the model may be derived from the user's dynamic axes.
    for position, own in zip(harness.root_inputs, request.axes, strict=False):
        axes[position] = tuple({*axes[position], *own})
    return axes, [
        tuple(axis for axis in range(tensor.dim()) if axis not in dynamic)
        for tensor, dynamic in zip(input_sets[0].args, axes, strict=True)
    ]
