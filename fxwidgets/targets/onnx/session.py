"""Running an ONNX model in onnxruntime, on torch tensors."""

import ctypes
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import torch

from fxwidgets.diagnostics import clipped
from fxwidgets.records.temporary import temporary_folder
from fxwidgets.values.devices import model_device

# Protobuf cannot hold 2 GB. Well before that, a file is also the faster way.
EXTERNAL_DATA_BYTES = 1 << 26

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

_ERROR_NOISE = re.compile(
    r"^.*Status Message: |^\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|\S+\.(cc|h):\d+ [^(]*\(.*?\)( const)?( \[with .*?\])? "
)

_BEYOND_NUMPY = {
    torch.bfloat16: ir.DataType.BFLOAT16,
    torch.float8_e4m3fn: ir.DataType.FLOAT8E4M3FN,
    torch.float8_e4m3fnuz: ir.DataType.FLOAT8E4M3FNUZ,
    torch.float8_e5m2: ir.DataType.FLOAT8E5M2,
    torch.float8_e5m2fnuz: ir.DataType.FLOAT8E5M2FNUZ,
}
_TORCH_DTYPES = {int(onnx): dtype for dtype, onnx in _BEYOND_NUMPY.items()}

_T = TypeVar("_T")
RunModel = Callable[[Mapping[ir.Value, Any]], list[Any]]


@contextmanager
def onnx_session(
    model: ir.Model | Path, *, optimise: bool = True
) -> Iterator[RunModel]:
    """Load a model or a file, and give a function from its inputs to its outputs.

    Args:
        optimise: Whether onnxruntime may rewrite the graph, as it does by default.
    """
    options = ort.SessionOptions()
    options.log_severity_level = 4  # It logs to the process's stderr what it raises.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    quiet = ort.RunOptions()
    quiet.log_severity_level = 4
    providers = providers_for(model_device.get())

    def run(feeds: Mapping[ir.Value, Any]) -> list[Any]:
        values = {each.name: _ort_value(v, each.dtype) for each, v in feeds.items()}
        return [*map(_torch_value, session.run_with_ort_values(None, values, quiet))]

    with _serialised(model) as source:
        session = ort.InferenceSession(source, options, providers)
        del source
        try:
            yield run
        finally:
            session = None  # Windows cannot remove a file that is still mapped.


def providers_for(device: torch.device) -> list[str | tuple[str, dict[str, str]]]:
    """The execution providers for a model on ``device``, in order of preference."""
    if device.type == "cuda" and _CUDA in ort.get_available_providers():
        # With TF32, which is its default, a float32 product keeps only 10 bits.
        return [(_CUDA, {"device_id": str(device.index or 0), "use_tf32": "0"}), _CPU]
    if device.type != "cpu":
        warnings.warn(
            f"The model is on {device}, but its ONNX export was run on the CPU. Only "
            "CUDA is supported besides, with the package onnxruntime-gpu.",
            stacklevel=1,
        )
    return [_CPU]


def feed(
    model: ir.Model, parts: Sequence[Any], names: Sequence[str] = ()
) -> dict[ir.Value, Any]:
    """A value for each of the model's inputs, from the flattened arguments of a call.

    An exporter drops constants, and may drop unused tensors.

    Args:
        names: What each of the tensors among ``parts`` may be called in the model.
    """
    inputs = [value for value in model.graph.inputs if not value.is_initializer()]
    declared = [str(value.name) for value in inputs]
    tensors = [part for part in parts if isinstance(part, torch.Tensor)]
    by_name = dict(zip(names, tensors, strict=False))
    if len(declared) != len(tensors) and set(declared) <= by_name.keys():
        return {value: by_name[str(value.name)] for value in inputs}
    numbers = [part for part in parts if isinstance(part, torch.Tensor | int | float)]
    integers = [n for n in numbers if not isinstance(n, bool | float)]
    for values in (tensors, integers, numbers):
        if len(values) == len(declared):
            return dict(zip(inputs, values, strict=True))
    raise ValueError(
        f"The ONNX model takes {declared}, which cannot be matched with the inputs "
        f"{list(names)}. Export it with those as its input_names."
    )


def result_or_error(function: Callable[..., _T], *args: Any) -> _T | Exception:
    """What a call returns, or what onnxruntime raised in it. Other errors propagate."""
    try:
        return function(*args)
    except Exception as error:
        # Its exceptions have no base class of their own.
        is_own_class = type(error).__module__.startswith("onnxruntime")
        if is_own_class or "onnxruntime" in str(error):
            return error
        raise


def load_error(model: ir.Model, *, optimise: bool = True) -> Exception | None:
    """What onnxruntime raises on loading a model, if anything."""

    def load() -> None:
        with onnx_session(model, optimise=optimise):
            pass

    return result_or_error(load)


def ort_message(error: BaseException) -> str:
    """An onnxruntime error's message, without its status code and C++ location."""
    # For an input of another size, the axis and both sizes come on later lines.
    lines = (_ERROR_NOISE.sub("", line) for line in str(error).strip().splitlines())
    return clipped(" ".join(" ".join(lines).split()), 300)


@contextmanager
def _serialised(model: ir.Model | Path) -> Iterator[bytes | str]:
    if isinstance(model, Path):
        yield str(model)
        return
    weights = (v.const_value for v in model.graph.initializers.values())
    if sum(w.nbytes for w in weights if w is not None) < EXTERNAL_DATA_BYTES:
        yield ir.to_proto(model).SerializeToString()
        return
    with temporary_folder() as folder:
        path = Path(folder) / "model.onnx"
        ir.save(model, path, external_data="model.data")
        yield str(path)


def _ort_value(value: Any, declared: ir.DataType | None) -> Any:
    if not isinstance(value, torch.Tensor):
        dtype = None if declared is None else declared.numpy()
        value = torch.from_numpy(np.array(value, dtype))
    if value.is_complex():
        value = torch.view_as_real(value.resolve_conj())
    tensor = value.detach().cpu().contiguous()
    if tensor.dtype not in _BEYOND_NUMPY:
        return ort.OrtValue.ortvalue_from_numpy(tensor.numpy(force=True))
    bits = tensor.view(torch.uint16 if tensor.element_size() == 2 else torch.uint8)
    element_type = int(_BEYOND_NUMPY[tensor.dtype])
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits.numpy(), element_type)


def _torch_value(value: Any) -> Any:
    """A tensor that owns its memory; ``None`` for a sequence or an absent value."""
    if not value.has_value() or not value.is_tensor():
        return None
    dtype = _TORCH_DTYPES.get(value.element_type())
    if dtype is None:
        return torch.from_numpy(value.numpy().copy())
    tensor = torch.empty(value.shape(), dtype=dtype, device="cpu")
    ctypes.memmove(tensor.data_ptr(), value.data_ptr(), tensor.nbytes)
    return tensor
