"""The pipelines of the two exporters, and the formats of their graphs."""

import sys
from typing import Any

from fxwidgets.compat.jit_graphs import is_jit_graph, read_jit
from fxwidgets.compat.pass_seams import SEAMS
from fxwidgets.passes.node_cache import NodeCache
from fxwidgets.passes.pipelines import Pipeline
from fxwidgets.passes.snapshots import GraphFormat
from fxwidgets.records.graphs import Snapshot


def is_onnx_model(value: object) -> bool:
    """Whether it is what an ONNX exporter returns."""
    is_program = _is_a(value, "torch.onnx", "ONNXProgram")
    return is_program or _is_a(value, "onnx", "ModelProto")


def model_in(value: Any) -> Any:
    """The ``ir.Model`` or ``ir.Graph`` that ``value`` is or holds, if any."""
    if _is_a(value, "torch.onnx", "ONNXProgram"):
        return value.model
    if _is_a(value, "onnx", "ModelProto"):
        import onnx_ir

        return onnx_ir.from_proto(value)
    is_ir = _is_a(value, "onnx_ir", "Model") or _is_a(value, "onnx_ir", "Graph")
    return value if is_ir else None


def _is_a(value: object, package: str, name: str) -> bool:
    """``isinstance``, without importing a package that may not be installed."""
    return isinstance(value, getattr(sys.modules.get(package), name, ()))


def _read(model: Any, memory: NodeCache) -> Snapshot:
    from fxwidgets.targets.onnx.reader import read_onnx

    return read_onnx(model, memory)


def _copy(model: Any) -> Any:
    return model.clone() if _is_a(model, "onnx_ir", "Model") else None


_ONNX_FORMAT = GraphFormat(model_in, _read, _copy)
_JIT_FORMAT = GraphFormat(
    lambda value: value if is_jit_graph(value) else None,
    lambda graph, _: read_jit(graph),
)

ONNX = Pipeline("onnx", SEAMS["onnx"], [_ONNX_FORMAT], requires="onnxscript")
TORCHSCRIPT = Pipeline("torchscript", SEAMS["torchscript"], [_JIT_FORMAT])
