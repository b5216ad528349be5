"""The exports that a reproducer makes, of the whole model or of a part."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import nn
from torch.export import Dim

from fxwidgets.checking.request import ExportRequest, InputSets
from fxwidgets.eager import shape_specs
from fxwidgets.eager.declarations import declare
from fxwidgets.eager.models import FunctionModule
from fxwidgets.eager.shape_specs import Axes, tensors_of
from fxwidgets.values.inputs import (
    InputSet,
    grouped,
    in_signature_order,
    leaf_kind,
    signature_of,
)
from fxwidgets.values.nested import flatten

MAX_EXPORTS = 4
MAX_INPUT_SETS = 6


def telling_sets(input_sets: InputSets, failed: int | None) -> InputSets:
    """A few input sets: the first, the last, the one that failed, and the extremes."""
    indices = [*input_sets]
    if len(indices) <= MAX_INPUT_SETS:
        return input_sets
    chosen = {*indices[:2], indices[-1], failed}
    if len(grouped([*input_sets.values()])) == 1:
        tensors = shape_specs.sizes_by_axis([*input_sets.values()])
        for sizes in {sizes for axes in tensors for sizes in axes}:
            chosen |= {indices[sizes.index(end(sizes))] for end in (min, max)}
    return {index: each for index, each in input_sets.items() if index in chosen}


def part_requests(
    module: nn.Module, calls: Mapping[int, Sequence[InputSet]]
) -> list[ExportRequest]:
    """Requests for a module's calls, which are given by input set.

    An axis is dynamic if its size differs between input sets at one call site. Sites
    that are alike share an export.
    """
    signature = signature_of(module.forward)
    alike: dict[Hashable, tuple[Axes, dict[tuple[int, int], InputSet]]] = {}
    for site in range(max(map(len, calls.values()))):
        indices = [index for index, each in calls.items() if site < len(each)]
        given = [in_signature_order(signature, calls[i][site]) for i in indices]
        for group in grouped(given):
            axes = shape_specs.varying_axes([given[i] for i in group])
            _, merged = alike.setdefault(_form(given[group[0]], axes), (axes, {}))
            merged |= {(indices[i], site): given[i] for i in group}
    requests = (_requests(module, _in_order(m), axes) for axes, m in alike.values())
    return [request for each in requests for request in each][:MAX_EXPORTS]


def declared_requests(
    model: nn.Module,
    input_sets: InputSets,
    specification: Any,
    stubbed: InputSets | None = None,
) -> list[ExportRequest] | None:
    """The request with the user's specification; ``None`` if that does not fit.

    Args:
        stubbed: The same calls as ``stubbed_signature`` takes them, if it has stubs.
    """
    signature = signature_of(model.forward)
    input_sets = {i: in_signature_order(signature, s) for i, s in input_sets.items()}
    with suppress(Exception):
        given = declare(model, input_sets, specification)
        index = shape_specs.best_example(input_sets, given.axes)
        fields = given.axes, given.spec, given.dims
        request = ExportRequest(
            model, input_sets, index, *fields, integers=given.integers
        )
        if stubbed:
            # Any size of a stub's results may be derived from the declared ones.
            more = tensors_of(stubbed[index])[len(given.axes) :]
            axes = [*given.axes, *(tuple(range(t.dim())) for t in more)]
            free = {
                (at, axis): Dim.AUTO
                for at in range(len(given.axes), len(axes))
                for axis in axes[at]
            }
            module, dims = stubbed_signature(model), {**given.dims, **free}
            return [
                replace(
                    request, module=module, input_sets=stubbed, axes=axes, declared=dims
                )
            ]
        return [_widened(request)]
    return None


def stubbed_signature(module: nn.Module) -> nn.Module:
    """A module with the parameters of a script's ``Stubbed``, for its axes."""
    return FunctionModule(lambda args, kwargs, results: None, module)


def unboxed_signature(module: nn.Module) -> nn.Module:
    """The same for a script's ``Unboxed``."""
    return FunctionModule(lambda tensors: None, module)


def _requests(module: nn.Module, calls: InputSets, axes: Axes) -> list[ExportRequest]:
    try:
        return [_widened(ExportRequest.dynamic(module, calls, axes))]
    except Exception:  # No specification can mirror a class such as PackedSequence.
        return [ExportRequest.static(module, call) for call in calls.values()]


def _in_order(calls: Mapping[tuple[int, int], InputSet]) -> InputSets:
    return dict(enumerate(calls[key] for key in sorted(calls)))


def _form(call: InputSet, axes: Axes) -> Hashable:
    """What an export from this call specialises on."""
    layout, leaves = flatten(call[:])
    sizes = (
        tuple(
            None if axis in dynamic else tensor.size(axis)
            for axis in range(tensor.dim())
        )
        for tensor, dynamic in zip(tensors_of(call), axes, strict=True)
        if not tensor.is_nested
    )
    return layout, *map(leaf_kind, leaves), *sizes


def _widened(request: ExportRequest) -> ExportRequest:
    example, axes = request.example_inputs, request.axes
    if not any(shape_specs.small_axes(example, axes)):
        return request
    wide = shape_specs.widened(example, axes, [*request.input_sets.values()])
    return replace(request, widened=wide)
