"""From a group of input sets to the request that exports it."""

import logging
from dataclasses import replace

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.request import ExportRequest, InputSets
from fxwidgets.eager import shape_specs
from fxwidgets.records.report import Group


def plan_export(context: RunContext, indices: list[int]) -> tuple[Group, ExportRequest]:
    """What to export for one group of input sets."""
    runner = context.runner
    is_stateful = context.eager_run.is_stateful
    runner.earlier_calls = runner.input_sets[: indices[0]] if is_stateful else ()
    originals = {index: runner.input_sets[index] for index in indices}
    with context.patched() as rewrite:
        input_sets = {index: rewrite(each) for index, each in originals.items()}
        group, request = _with_shapes(context, input_sets)
    return group, replace(request, originals=originals)


def _with_shapes(
    context: RunContext, input_sets: InputSets
) -> tuple[Group, ExportRequest]:
    model, options, indices = context.runner.model, context.options, [*input_sets]
    if not options.infers_shapes:
        try:
            return _with_given_shapes(context, input_sets)
        except Exception as error:
            message = (
                f"dynamic_shapes does not fit input set {indices[0]}, so they are "
                f"inferred for its group: {error}"
            )
            context.diagnostics.add("dynamic-shapes", logging.WARNING, message)
    axes = shape_specs.varying_axes([*input_sets.values()])
    request = ExportRequest.dynamic(model, input_sets, axes)
    example, group = request.sample, Group(input_sets=indices, example=request.example)
    if request.module is not model:
        extra = shape_specs.extra_keywords(model, example)
        context.diagnostics.add(
            "dynamic-shapes",
            logging.WARNING,
            f"torch.export accepts no dynamic_shapes here, because {extra[0]!r} "
            "goes into **kwargs. It was exported through a forward that names each "
            "argument; write one like it for your own export.",
        )
    elif request.dynamic_shapes is not None:
        small = [shape_specs.small_axes(each, axes) for each in input_sets.values()]
        auto = [tuple(sorted(set().union(*same))) for same in zip(*small, strict=True)]
        shapes = shape_specs.shape_spec(model, example, axes, auto)
        group = replace(group, shapes=shapes)
    return group, request


def _with_given_shapes(
    context: RunContext, input_sets: InputSets
) -> tuple[Group, ExportRequest]:
    model, given = context.runner.model, context.options.dynamic_shapes
    indices = [*input_sets]
    first = input_sets[indices[0]]
    axes = shape_specs.given_axes(model, first, given)
    index = shape_specs.best_example(input_sets, axes)
    spec = shape_specs.resolved(model, first, given)
    plain = shape_specs.shape_spec(model, first, axes) if any(axes) else None
    group = Group(input_sets=indices, example=index, shapes=plain, given_shapes=spec)
    dims = enumerate(shape_specs.given_dims(model, first, given))
    declared = {(at, axis): dim for at, own in dims for axis, dim in own.items()}
    return group, ExportRequest(model, input_sets, index, axes, spec, declared)
