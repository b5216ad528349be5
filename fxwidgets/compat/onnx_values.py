"""Between torch tensors and onnxruntime's values, also for dtypes that NumPy lacks."""

import ctypes
from typing import Any

import onnx_ir as ir
import onnxruntime as ort
import torch

_BEYOND_NUMPY = {
    torch.bfloat16: ir.DataType.BFLOAT16,
    torch.float8_e4m3fn: ir.DataType.FLOAT8E4M3FN,
    torch.float8_e4m3fnuz: ir.DataType.FLOAT8E4M3FNUZ,
    torch.float8_e5m2: ir.DataType.FLOAT8E5M2,
    torch.float8_e5m2fnuz: ir.DataType.FLOAT8E5M2FNUZ,
}
_TORCH_DTYPES = {int(onnx): dtype for dtype, onnx in _BEYOND_NUMPY.items()}


def to_ort_value(tensor: torch.Tensor) -> Any:
    """A value over the memory of a contiguous CPU tensor."""
    if tensor.dtype not in _BEYOND_NUMPY:
        return ort.OrtValue.ortvalue_from_numpy(tensor.numpy(force=True))
    bits = tensor.view(torch.uint16 if tensor.element_size() == 2 else torch.uint8)
    element_type = int(_BEYOND_NUMPY[tensor.dtype])
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits.numpy(), element_type)


def from_ort_value(value: Any) -> Any:
    """A tensor that owns its memory; ``None`` for a sequence or an absent value."""
    if not value.has_value() or not value.is_tensor():
        return None
    dtype = _TORCH_DTYPES.get(value.element_type())
    if dtype is None:
        return torch.from_numpy(value.numpy().copy())
    tensor = torch.empty(value.shape(), dtype=dtype, device="cpu")
    ctypes.memmove(tensor.data_ptr(), value.data_ptr(), tensor.nbytes)
    return tensor
