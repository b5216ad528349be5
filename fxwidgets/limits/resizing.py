"""Making a probe's inputs from the user's own, so that ids and masks stay valid."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from fxwidgets.eager.declarations import with_leaves_changed
from fxwidgets.eager.shape_specs import tensor_names, tensors_of
from fxwidgets.limits.directions import Sizes
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import mapped
from fxwidgets.values.storages import axis_order, in_axis_order

Change = Callable[[nn.Module, InputSet], InputSet]
"""Makes a probe's input set from the example, as the given module takes it."""

_MAX_BLEND = 0.25


def with_tensors(
    module: nn.Module,
    input_set: InputSet,
    replacement: Callable[[int, str, torch.Tensor], torch.Tensor],
) -> InputSet:
    """A copy with ``replacement(position, name, tensor)`` for each tensor."""
    own, new = input_set.copy(), {}
    named = zip(tensor_names(module, own), tensors_of(own), strict=True)
    for at, (name, tensor) in enumerate(named):
        new[id(tensor)] = replacement(at, name, tensor.detach())
        new[id(tensor)].requires_grad_(tensor.requires_grad)
    return InputSet(*mapped(lambda leaf: new.get(id(leaf), leaf), own[:]))


def resizing(sizes: Sizes) -> Change:
    """Cut or repeat each tensor along its dynamic axes, and set each dynamic int."""

    def resize(at: int, name: str, tensor: torch.Tensor) -> torch.Tensor:
        order = axis_order(tensor)  # Compiled code may assume it.
        for axis, old in enumerate(() if tensor.is_nested else tensor.shape):
            size = sizes.get((at, axis), old)
            if size < old:
                start = old - size if _is_left_padded(name, tensor, axis) else 0
                tensor = tensor.narrow(axis, start, size).clone()
            elif size > old:
                tensor = _repeated(name, tensor, axis, size)
        return in_axis_order(tensor, order)

    def change(module: nn.Module, example: InputSet) -> InputSet:
        positions = sorted(at for at, axis in sizes if axis is None)
        values = (sizes[at, None] for at in positions)
        resized = with_tensors(module, example, resize)
        return with_leaves_changed(resized, positions, lambda _: next(values))

    return change


def scaling(factor: float) -> Change:
    """Scale each floating-point tensor but masks. A factor of 0 applies to ids too."""

    def scale(_: int, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if "mask" in name or (factor and not tensor.is_floating_point()):
            return tensor
        return tensor * factor if factor else torch.zeros_like(tensor)

    return partial(with_tensors, replacement=scale)


def _is_left_padded(name: str, tensor: torch.Tensor, axis: int) -> bool:
    """Whether it is a mask whose start may attend to nothing, unlike its end."""
    if "mask" not in name or axis != tensor.dim() - 1 or not tensor.numel():
        return False
    # Torch's padding masks and additive masks have zeros at the tokens that count.
    is_inverted = "padding" in name or bool((tensor < 0).any())
    counts = (tensor == 0) == is_inverted
    return bool(counts[..., -1].all() and not counts[..., 0].all())


def _repeated(name: str, tensor: torch.Tensor, axis: int, size: int) -> torch.Tensor:
    old = tensor.shape[axis]
    if not old:
        return tensor.new_zeros(*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])
    places = torch.arange(size, device=tensor.device)
    repeated = tensor.index_select(axis, places % old)
    if "mask" in name or not _is_continuous(tensor):
        return repeated
    # Exact copies would tie in `sort` and `topk`, where back ends may choose freely.
    generator = torch.Generator().manual_seed(axis)
    weights = torch.rand(size, generator=generator, device="cpu") * _MAX_BLEND
    weights[:old] = 0
    shape = [size if each == axis else 1 for each in range(tensor.dim())]
    neighbours = tensor.index_select(axis, (places + 1) % old)
    return repeated.lerp_(neighbours, weights.to(repeated).view(shape))


def _is_continuous(tensor: torch.Tensor) -> bool:
    """Whether a value between two of its elements is valid too."""
    if not tensor.is_floating_point() or tensor.element_size() < 2:
        return False
    return bool(tensor.isfinite().all() and tensor.frac().any())
