"""Declared ``Dim``s that promise sizes which the model itself refuses."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat.dims import DeclaredDim, declared_dim
from fxwidgets.compat.messages import suggested_dims
from fxwidgets.compat.script_helpers import with_suggested_dims
from fxwidgets.eager.declarations import declare
from fxwidgets.eager.shape_specs import tensors_of
from fxwidgets.fixes.candidates import Candidate, DeclinedError
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.variants import MAX_SIZE, Variant
from fxwidgets.limits.resizing import resizing
from fxwidgets.records.notation import listed

_Axis = tuple[int, int]
_Dims = Mapping[_Axis, DeclaredDim]


def dims(site: Site) -> Iterator[Candidate]:
    """Torch's own suggestion, if eager mode refuses the sizes that it leaves out."""
    whole, error = site.trial.whole, site.culprit.exception
    suggestions = suggested_dims(error)
    if not suggestions or not whole.declared:
        return
    spec = with_suggested_dims(suggestions, whole.dynamic_shapes)
    declared = declare(whole.module, whole.input_sets, spec).dims
    if declared.keys() != whole.declared.keys():
        raise DeclinedError("Torch suggests fixing a dynamic axis.")
    old, new = (
        {at: declared_dim(d) for at, d in each.items()}
        for each in (whole.declared, declared)
    )
    left_out = [sizes for sizes in _nearby(whole, old, new) if not _allows(new, sizes)]
    model = site.trial.unharnessed()
    for sizes in left_out:
        change = resizing(dict(sizes.items()))
        make = partial(change, whole.module, whole.example_inputs)
        inputs, raised = model.run_variant(Variant("", make))
        if inputs is not None and raised is None:
            shapes = ", ".join(str([*each.shape]) for each in tensors_of(inputs))
            raise DeclinedError(
                f"That would leave out {shapes}, on which the model runs."
            )
    lines = [each.replace(", max=oo", "") for each in suggestions]
    named = [f"`{each}`" for each in lines if not each.startswith("_")]
    yield Candidate(
        summary=f"Declare {listed(named, 'and')}",
        options={"dynamic_shapes": spec},
        shown="\n".join(lines),
        assumes=[
            "It narrows the declared sizes to those that the model takes: eager mode "
            f"raises on all {len(left_out)} that were tried outside them."
        ],
        is_local=False,
    )


def _nearby(
    request: ExportRequest, old: _Dims, new: _Dims
) -> Iterator[dict[_Axis, int]]:
    """The example's sizes with one old ``Dim`` moved, within its range."""
    tensors = tensors_of(request.example_inputs)
    example = {(at, axis): tensors[at].shape[axis] for at, axis in old}
    for root in dict.fromkeys(dim.root for dim in old.values() if dim.root):
        axes = [at for at, dim in old.items() if dim.root == root]
        dim, later = old[axes[0]], new[axes[0]]
        ends = [
            n * later.scale + later.offset
            for n in (later.low, later.high)
            if n < MAX_SIZE
        ]
        near = (
            size + step for size in (example[axes[0]], *ends) for step in range(-3, 4)
        )
        roots = {int(size - dim.offset) // dim.scale for size in near}
        roots |= {int(end) for end in (dim.low, dim.high) if end < MAX_SIZE}
        # Torch takes a range from 0 or 1 to start at 2.
        for value in sorted(n for n in roots if max(dim.low, 2) <= n <= dim.high):
            yield example | {at: old[at].scale * value + old[at].offset for at in axes}


def _allows(declared: _Dims, sizes: Mapping[_Axis, int]) -> bool:
    roots: dict[Any, int] = {}
    for at, dim in declared.items():
        value, rest = divmod(sizes[at] - dim.offset, dim.scale)
        if (
            rest
            or not dim.low <= value <= dim.high
            or roots.setdefault(dim.root or at, value) != value
        ):
            return False
    return True
