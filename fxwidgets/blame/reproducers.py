"""Giving a reproducer to each culprit that the node search has not given one."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import nn
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from fxwidgets.blame.scope_calls import ScopeCalls
from fxwidgets.blame.scopes import Scope, ScopeChooser
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.options import Options
from fxwidgets.checking.reproducer import (
    Reproduction,
    eager_reproducer,
    export_reproducer,
    without_options,
)
from fxwidgets.checking.request import ExportRequest, InputSets
from fxwidgets.checking.scope_requests import (
    declared_requests,
    part_requests,
    stubbed_signature,
    telling_sets,
    unboxed_signature,
)
from fxwidgets.checking.target import Target
from fxwidgets.diagnostics import root_cause
from fxwidgets.faults.scripts.saved_values import MAX_FILE_BYTES
from fxwidgets.records.culprits import Culprit, Kind, Reproducer
from fxwidgets.values.nested import has_data, tensors_in

# Under fake tensors these raise whatever the values are.
_BLIND_TO_VALUES = (
    *(Kind.VALUE_BRANCH, Kind.ESCAPE, Kind.NO_FAKE_KERNEL, Kind.UNTRACEABLE),
    *(Kind.INPUT_CLASS, Kind.OUTPUT_CLASS, Kind.SPECIALISED, Kind.SIZE_BRANCH),
    *(Kind.DIM_CONSTRAINT, Kind.CONTROL_FLOW, Kind.VIEW_LAYOUT),
)


def with_reproducers(
    culprits: Sequence[Culprit], context: RunContext, input_sets: InputSets
) -> list[Culprit]:
    """The culprits, in the order in which they were found, each with a script.

    Args:
        input_sets: As the program takes them, after any rewrite by patches.
    """
    wanted = [found for found in culprits if found.script is None]
    if not wanted:
        return [*culprits]
    differences = (found.difference.input_set for found in wanted if found.difference)
    failed = next(differences, context.eager_run.failed_set)
    input_sets = telling_sets(input_sets, failed)
    room = min(context.options.memory_budget // 4, 4 * MAX_FILE_BYTES)
    copies = room * any(_needs_values(found, context) for found in wanted)
    calls = ScopeCalls(context, culprits, input_sets, copies)
    chooser, results = ScopeChooser(context, culprits, calls), [*culprits]
    for index, found in enumerate(culprits):
        if found.script is None:
            with context.diagnostics.surviving("writing a reproducer"):
                script = _reproducer(
                    found, chooser.scope_of(found), context, calls, room
                )
                results[index] = replace(found, script=script)
                room -= len(script.values or b"")
    return results


def with_model_reproducer(
    found: Culprit,
    model: nn.Module,
    input_sets: InputSets,
    target: Target,
    options: Options,
    setup: str | None = None,
) -> Culprit:
    """The culprit, with a script of the whole model. Nothing is run to write it."""
    input_sets, requests = telling_sets(input_sets, None), None
    if not options.infers_shapes:
        requests = declared_requests(model, input_sets, options.dynamic_shapes)
    requests = requests or part_requests(model, {i: [s] for i, s in input_sets.items()})
    what = Reproduction(
        module=model,
        target=without_options(target, ()),
        options=options,
        tolerance=options.tolerance.for_result(torch.ones(1)),
        setup=setup,
        has_data=all(map(has_data, model.parameters())),
    )
    return replace(found, script=export_reproducer(found, what, requests))


def _reproducer(
    found: Culprit, scope: Scope, context: RunContext, calls: ScopeCalls, room: int
) -> Reproducer:
    excluded = () if scope.is_whole else context.target.whole_model_options
    what = Reproduction(
        module=context.modules[scope.path],
        target=without_options(context.target, excluded),
        options=context.options,
        tolerance=_tolerance(found, scope, context, calls),
        stubs=[stub.removeprefix(scope.path).lstrip(".") for stub in scope.stubs],
        template=scope.template,
        setup=context.setup,
        needs_grad=context.runner.needs_grad,
        needs_values=_needs_values(found, context),
        is_stateful=context.eager_run.is_stateful,
        has_data=context.has_data,
        room=room,
    )
    if found.kind == Kind.EAGER_ERROR:
        given = [call for each in scope.calls.values() for call in each]
        return eager_reproducer(found, what, given)
    return export_reproducer(found, what, _requests(scope, context, calls.input_sets))


def _requests(
    scope: Scope, context: RunContext, input_sets: InputSets
) -> list[ExportRequest]:
    module, options = context.modules[scope.path], context.options
    if scope.template:
        return part_requests(unboxed_signature(module), scope.calls)
    requests = None
    if not scope.path and not options.infers_shapes:
        stubbed = (
            {i: each[0] for i, each in scope.calls.items()} if scope.stubs else None
        )
        requests = declared_requests(
            module, input_sets, options.dynamic_shapes, stubbed
        )
    callee = stubbed_signature(module) if scope.stubs else module
    requests = requests or part_requests(callee, scope.calls)
    given = dict(enumerate(context.runner.input_sets))
    is_rewritten = any(given.get(i, each) is not each for i, each in input_sets.items())
    if is_rewritten and scope.is_whole and len(requests) == 1:
        originals = {i: given.get(i, each) for i, each in input_sets.items()}
        return [replace(requests[0], originals=originals)]
    return requests


def _needs_values(found: Culprit, context: RunContext) -> bool:
    cause = found.exception and root_cause(found.exception)
    is_blind = found.kind in _BLIND_TO_VALUES or isinstance(
        cause, GuardOnDataDependentSymNode
    )
    return not (is_blind and cause and context.target.capture.symbolic)


def _tolerance(
    found: Culprit, scope: Scope, context: RunContext, calls: ScopeCalls
) -> tuple[float, float]:
    """The (atol, rtol) that the culprit's results exceeded, or else the run's."""
    difference = found.difference
    if difference and (difference.atol or difference.rtol):
        return difference.atol, difference.rtol
    results = tensors_in([call.output for call in calls.all_of(scope.path)[:1]])
    floats = (t for t in results if t.is_floating_point() and context.has_data)
    return context.tolerance.for_result(next(floats, torch.ones(1)))
