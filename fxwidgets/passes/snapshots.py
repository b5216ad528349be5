"""Any kind of graph, as plain data."""

import sys
from typing import Any

from torch import fx
from torch.export import ExportedProgram

from fxwidgets.compat.jit_graphs import is_jit_graph, read_jit
from fxwidgets.passes.fx_reader import read_fx
from fxwidgets.passes.memory import NodeMemory
from fxwidgets.records.collector import collector_paused
from fxwidgets.records.graphs import Snapshot


@collector_paused()
def snapshot(graph: object, memory: NodeMemory | None = None) -> Snapshot:
    """The nodes of an FX graph, graph module, exported program or ONNX model.

    Args:
        memory: Shared by a series of snapshots. They then share the nodes that have
            not changed, and know the others by identity.
    """
    if isinstance(graph, Snapshot):
        return graph
    found = graph_in(graph)
    memory = memory or NodeMemory()
    if found is None:
        raise TypeError(
            f"Expected a graph, not {type(graph).__name__}. Pass an fx.Graph, a "
            "GraphModule, an ExportedProgram, an ONNXProgram or an ONNX model; "
            "torch.export.export(model, args) makes one from a module."
        )
    if isinstance(found, fx.GraphModule):
        return read_fx(found.graph, found, memory)
    if isinstance(found, fx.Graph):
        return read_fx(found, found.owning_module, memory)
    if is_jit_graph(found):
        return read_jit(found)
    from fxwidgets.passes.onnx_reader import read_onnx

    return read_onnx(found, memory)


def graph_in(value: Any) -> Any:
    """The graph module, graph or ``ir.Model`` that ``value`` is or holds, if any."""
    if isinstance(value, ExportedProgram):
        return value.graph_module
    if isinstance(value, fx.GraphModule | fx.Graph) or is_jit_graph(value):
        return value
    if _is_a(value, "onnx_ir", "Model") or _is_a(value, "onnx_ir", "Graph"):
        return value
    if _is_a(value, "torch.onnx", "ONNXProgram"):
        return value.model
    if _is_a(value, "onnx", "ModelProto"):
        import onnx_ir

        return onnx_ir.from_proto(value)
    return None


def _is_a(value: object, package: str, name: str) -> bool:
    """``isinstance``, without importing a package that may not be installed."""
    return isinstance(value, getattr(sys.modules.get(package), name, ()))
