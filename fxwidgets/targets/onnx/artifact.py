"""An ONNX file that was exported earlier."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import to_torch_dtype

from fxwidgets.checking.context import RunContext
from fxwidgets.compat.dims import DeclaredDim
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.artifacts.artifact import Artifact, FlatFunction, Port, damaged
from fxwidgets.targets.artifacts.axes import with_readable_axes
from fxwidgets.targets.onnx.artifact_graph import OnnxGraph
from fxwidgets.targets.onnx.base import OnnxTarget
from fxwidgets.targets.onnx.searches.named_node import raising_in
from fxwidgets.targets.onnx.searches.unrunnable import unloadable
from fxwidgets.targets.onnx.session import load_error, onnx_session
from fxwidgets.values.comparing import coarsest

_KIND = "an ONNX model"
# Each of these is made for one axis, so it says nothing of which sizes are equal.
_UNNAMED = re.compile(r"|\?|unk__\d+|.+_dynamic_axes_\d+")
_QUANTIZED = re.compile(r"uantize|^QLinear|Integer$|NBits$")
_RUN_FILE = '''\
def run_file(path, inputs):
    """The outputs of an ONNX model, given its inputs in order."""
    session = onnxruntime.InferenceSession(path)
    feeds = {i.name: x.numpy(force=True) for i, x in zip(session.get_inputs(), inputs)}
    return [torch.as_tensor(output) for output in session.run(None, feeds)]'''


class OnnxFile(Artifact):
    """Its external data is checked and not read. onnxruntime loads the file itself."""

    packages = OnnxTarget.packages

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.raw = self.model = _read(path)
        _check_external_data(path, self.model)
        model, graph = self.model, self.model.graph
        self.values = [value for value in graph.inputs if not value.is_initializer()]
        self.inputs = with_readable_axes([_port(path, v) for v in self.values])
        self.outputs = [str(value.name) for value in graph.outputs]
        opset = model.opset_imports.get("", model.opset_imports.get("ai.onnx"))
        self.versions = {"opset": str(opset)} if opset else {}
        producer = f"{model.producer_name or ''} {model.producer_version or ''}".strip()
        self.kind = _KIND + f" of opset {opset}" * bool(opset)
        self.kind += f", from {producer}" * bool(producer)
        dtypes = {tensor.dtype for tensor in _tensors(model)}
        halves = dtypes & {ir.DataType.FLOAT16, ir.DataType.BFLOAT16}
        ports = (port.dtype for port in self.inputs if port.dtype)
        self.precision = coarsest([*map(to_torch_dtype, halves), *ports])
        self.is_quantized = any(_QUANTIZED.search(node.op_type) for node in graph)
        keys = (key for node in graph for key in node.metadata_props)
        self.is_traced = not any(key.startswith("pkg.torch.") for key in keys)

    @contextmanager
    def load(self) -> Iterator[FlatFunction]:
        with onnx_session(self.path) as run:
            yield lambda inputs: run(self.feeds(inputs))

    @cached_property
    def graph(self) -> OnnxGraph:
        return OnnxGraph(self.model, self.values)

    def failing_nodes(
        self,
        error: BaseException,
        inputs: Mapping[int, Sequence[Any]],
        context: RunContext,
    ) -> list[Culprit]:
        if load_error(self.model) is not None:
            return unloadable(self.model, None, error, context)
        feeds = {index: self.feeds(each) for index, each in inputs.items()}
        return raising_in(self.model, error, feeds, context)

    def feeds(self, inputs: Sequence[Any]) -> dict[ir.Value, Any]:
        return dict(zip(self.values, inputs, strict=True))

    def define_run_file(self, script: Script) -> None:
        script.imports.add("import onnxruntime")
        script.helpers[_RUN_FILE] = None


def _read(path: Path) -> ir.Model:
    try:
        model = ir.load(path, format="protobuf")
    except (OSError, MemoryError):
        raise
    except Exception as error:  # Protobuf's, or onnx_ir's for what it parsed.
        raise damaged(path, _KIND, error) from None
    if not (model.graph.outputs and model.opset_imports):
        raise damaged(path, _KIND, "it has no outputs, or no opset")
    texts = (text for node in model.graph for text in node.metadata_props.values())
    if not all(isinstance(text, str) for text in texts):  # Protobuf then gives bytes.
        raise damaged(path, _KIND, "a node's metadata is not UTF-8")
    return model


def _tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    for graph in model.graphs():
        weights = (value.const_value for value in graph.initializers.values())
        yield from (weight for weight in weights if weight is not None)
        attributes = (each for node in graph for each in node.attributes.values())
        yield from (a.value for a in attributes if a.type == ir.AttributeType.TENSOR)


def _check_external_data(path: Path, model: ir.Model) -> None:
    ends: dict[Path, int] = {}
    for tensor in _tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            file, end = (
                path.parent / tensor.location,
                (tensor.offset or 0) + tensor.nbytes,
            )
            ends[file] = max(ends.get(file, 0), end)
    for file, end in ends.items():
        if not file.is_file():
            raise FileNotFoundError(
                f"{path.name} keeps its weights as external data in {file}, which is "
                "missing. Copy that file too, under the same name."
            )
        if (size := file.stat().st_size) < end:
            raise ValueError(
                f"{file}, the external data of {path.name}, is truncated: it has "
                f"{size:,} bytes, and the model reads {end:,}. Copy it again."
            )


def _port(path: Path, value: ir.Value) -> Port:
    name, dtype = str(value.name), _torch_dtype(value)
    if dtype is None:
        raise ValueError(
            f"{path.name} takes `{name}` as {value.type}, which no torch tensor can be."
        )
    if value.shape is None:
        return Port(name, dtype)
    return Port(name, dtype, (*map(_axis, value.shape),))


def _torch_dtype(value: ir.Value) -> torch.dtype | None:
    try:
        is_tensor = isinstance(value.type, ir.TensorType)
        return to_torch_dtype(value.dtype) if value.dtype and is_tensor else None
    except TypeError:
        return None


def _axis(dim: int | ir.SymbolicDim) -> int | DeclaredDim:
    if isinstance(dim, int):
        return dim if dim >= 0 else DeclaredDim()  # Some tools write -1.
    is_unnamed = dim.value is None or _UNNAMED.fullmatch(dim.value)
    return DeclaredDim(None if is_unnamed else dim.value)
