"""Upper bounds on dynamic sizes, for a back end that plans its memory ahead."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch.export import Dim

from fxwidgets.checking.dynamic_sizes import InputAxis, dynamic_sizes
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat import dynamic_shapes
from fxwidgets.compat.dims import declared_dim
from fxwidgets.eager.declarations import leaves_of, read_spec
from fxwidgets.eager.shape_specs import bound_arguments, tensors_of
from fxwidgets.values.inputs import InputSet

HEADROOM = 2
"""A bound is this multiple of the largest size. The memory for it is really taken."""


def with_bounds(request: ExportRequest) -> ExportRequest:
    """The request with a ``max`` for each dynamic size. Those that have one keep it."""
    if request.dynamic_shapes is None:
        return request
    given = read_spec(request.module, request.sample, request.dynamic_shapes)
    dims: dict[InputAxis, Any] = {(at, None): d for at, d in given.integers.items()}
    dims |= given.dims.items()
    if not (bounds := _bounded(request, dims)):
        return request
    spec = _specification(request, dims | bounds)
    return replace(request, dynamic_shapes=spec, bounds=bounds)


def with_script_bounds(request: ExportRequest) -> ExportRequest:
    """The same for a request that is only written out, from its axes."""
    sizes = dynamic_sizes(request, request.sample)
    dims = {key: size.declared or Dim.DYNAMIC for key, size in sizes.items()}
    return replace(request, bounds=_bounded(request, dims))


def _bounded(
    request: ExportRequest, dims: Mapping[InputAxis, Any]
) -> dict[InputAxis, Any]:
    """A replacement for each of ``dims`` that has no ``max``."""
    input_sets = [request.sample, *request.input_sets.values()]
    tensors, leaves = [*map(tensors_of, input_sets)], [*map(leaves_of, input_sets)]
    sharing: dict[object, list[InputAxis]] = defaultdict(list)
    largest: dict[InputAxis, int] = {}
    for key, dim in dims.items():
        (at, axis), declared = key, declared_dim(dim)
        if isinstance(declared.high, int):
            continue
        if axis is None:
            size = max(each[at] for each in leaves)
        else:
            size = max(each[at].shape[axis] for each in tensors)
        root = (size - declared.offset) // declared.scale
        largest[key] = max(root, declared.low, 2)
        sharing[declared.root or key].append(key)
    bounds: dict[InputAxis, Any] = {}
    for keys in sharing.values():
        high = HEADROOM * max(largest[key] for key in keys)
        bounded = dynamic_shapes.with_max([dims[key] for key in keys], high)
        bounds.update(zip(keys, bounded, strict=True))
    return bounds


def _specification(request: ExportRequest, dims: Mapping[InputAxis, Any]) -> Any:
    example = InputSet(*dynamic_shapes.with_ints_wrapped(request.sample.copy()[:]))
    tensors, leaves = tensors_of(example), leaves_of(example)
    entries: dict[int, Any] = {}
    for (at, axis), dim in dims.items():
        if axis is None:
            entries[id(leaves[at])] = dim
        else:
            entries.setdefault(id(tensors[at]), {})[axis] = dim
    arguments = bound_arguments(request.module, example)
    return dynamic_shapes.spec_of_entries(arguments, entries)
