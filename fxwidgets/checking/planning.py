"""From a group of input sets to the request that exports it."""

import logging
from dataclasses import replace

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.request import ExportRequest, InputSets
from fxwidgets.compat.dynamic_shapes import without_names
from fxwidgets.eager import shape_specs
from fxwidgets.eager.declarations import declare, option_name, with_leaves_changed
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
    if context.options.infers_shapes:
        return _with_inferred_shapes(context, input_sets)
    try:
        return _with_given_shapes(context, input_sets)
    except Exception as error:
        option = option_name(context.options.dynamic_shapes)
        replaced = (
            f"{option} does not fit input set {min(input_sets)}, so they are inferred "
            "for its group"
        )
        log = context.diagnostics
        log.add("dynamic-shapes", logging.WARNING, f"{replaced}: {error}")
    group, request = _with_inferred_shapes(context, input_sets)
    return group, replace(request, notes=[f"{replaced}. See the diagnostics."])


def _with_inferred_shapes(
    context: RunContext, input_sets: InputSets
) -> tuple[Group, ExportRequest]:
    model, indices = context.runner.model, [*input_sets]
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
    model = context.runner.model
    given = declare(model, input_sets, context.options.dynamic_shapes)
    index = shape_specs.best_example(input_sets, given.axes)
    request = ExportRequest(
        model,
        input_sets,
        index,
        given.axes,
        given.spec,
        given.dims,
        integers=given.integers,
        verify=given.verify,
        notes=given.notes,
    )
    example = with_leaves_changed(input_sets[index], given.integers, lambda _: ...)
    plain = shape_specs.shape_spec(model, example, given.axes)
    group = Group(
        input_sets=[*input_sets],
        example=index,
        shapes=None if plain.is_static else plain,
        given_shapes=without_names(given.spec),
    )
    return group, request
