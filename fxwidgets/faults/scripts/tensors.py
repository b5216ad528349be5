"""Source for a tensor: its exact values if it is small, else similar random ones."""

import numpy as np
import torch

from fxwidgets.faults.scripts.literals import literal
from fxwidgets.values.nested import has_data

_MOST_READ = 1 << 16  # The elements that tell the range of a tensor's floats.


def tensor_source(tensor: torch.Tensor, most: int) -> str:
    """An expression for the tensor, which is exact up to ``most`` elements."""
    if tensor.is_nested:
        rows = ", ".join(tensor_source(row, most) for row in tensor.unbind())
        return f"torch.nested.nested_tensor([{rows}], layout={tensor.layout})"
    if tensor.is_quantized:
        floats = f"torch.randn({list(tensor.shape)})"
        return f"torch.quantize_per_tensor({floats}, 0.1, 0, {tensor.dtype})"
    is_readable = has_data(tensor) and tensor.layout == torch.strided
    is_known = is_readable and tensor.numel() > 0
    is_exact = is_known and tensor.numel() <= most
    text = _exactly(tensor) if is_exact else _similar(tensor, is_known=is_known)
    if tensor.layout == torch.strided:
        text += _memory_order(tensor)
    stays = tensor.device.type in ("cpu", "meta")
    return text if stays else f'{text}.to("{tensor.device}")'


def _exactly(tensor: torch.Tensor) -> str:
    numbers = tensor.flatten().tolist()
    if tensor.dtype == torch.float32:  # The shortest digits that give the same float32.
        numbers = [float(str(np.float32(number))) for number in numbers]
    shape = list(tensor.shape)
    if len(numbers) > 1 and len({repr(number) for number in numbers}) == 1:
        return f"torch.full({shape}, {literal(numbers[0])}, dtype={tensor.dtype})"
    text = f"torch.tensor({literal(numbers)}, dtype={tensor.dtype})"
    return text if len(shape) == 1 else f"{text}.reshape({shape})"


def _memory_order(tensor: torch.Tensor) -> str:
    """The calls that give a contiguous tensor this one's order of strides."""
    order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride()[axis])
    if tensor.is_contiguous() or 0 in tensor.stride() or order == sorted(order):
        return ""
    back = [order.index(axis) for axis in range(tensor.dim())]
    return f".permute({order}).contiguous().permute({back})"


def _similar(tensor: torch.Tensor, *, is_known: bool) -> str:
    """Random values of the same dtype and, if the values are known, the same range."""
    shape, dtype = list(tensor.shape), tensor.dtype
    if dtype.is_complex:
        return f"torch.randn({shape}, dtype={dtype})"
    if dtype.is_floating_point:
        positive = is_known and bool((_some_of(tensor).float() >= 0).all())
        text = f"torch.{'rand' if positive else 'randn'}({shape})"
        return text if dtype == torch.float32 else f"{text}.to({dtype})"
    low, high = map(int, tensor.long().aminmax()) if is_known else (0, 0)
    return f"torch.randint({low}, {high + 1}, {shape}).to({dtype})"


def _some_of(tensor: torch.Tensor) -> torch.Tensor:
    while tensor.numel() > _MOST_READ:
        tensor = tensor[0] if tensor.dim() > 1 else tensor[:_MOST_READ]
    return tensor.detach()
