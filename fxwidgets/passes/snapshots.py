"""Taking a snapshot of a graph in any supported format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import fx
from torch.export import ExportedProgram

from fxwidgets.compat.fx_copies import copy_module
from fxwidgets.compat.sources import read_once
from fxwidgets.passes.fx_reader import read_fx
from fxwidgets.passes.node_cache import NodeCache
from fxwidgets.records.collector import collector_paused
from fxwidgets.records.graphs import Snapshot


@dataclass(frozen=True)
class GraphFormat:
    """How to recognise, read and copy one kind of graph.

    Attributes:
        find: The graph that a value is or holds; ``None`` if it has none of this kind.
        copy: A copy that can be run later and shares its weights, or ``None``.
    """

    find: Callable[[Any], Any]
    read: Callable[[Any, NodeCache], Snapshot]
    copy: Callable[[Any], Any] = lambda graph: None


def _find_fx(value: Any) -> Any:
    if isinstance(value, ExportedProgram):
        return value.graph_module
    return value if isinstance(value, fx.GraphModule | fx.Graph) else None


def _copy_fx(graph: fx.GraphModule | fx.Graph) -> fx.GraphModule | None:
    return copy_module(graph) if isinstance(graph, fx.GraphModule) else None


FX = GraphFormat(_find_fx, read_fx, _copy_fx)


@collector_paused()
@read_once()
def snapshot(
    graph: object,
    memory: NodeCache | None = None,
    formats: Sequence[GraphFormat] = (FX,),
) -> Snapshot:
    """The nodes of a graph in one of these formats, or of what holds one.

    Args:
        memory: Shared by a series of snapshots. They then share the nodes that have
            not changed, and changed nodes keep their ``identity``.
    """
    if isinstance(graph, Snapshot):
        return graph
    for each in formats:
        if (found := each.find(graph)) is not None:
            return each.read(found, memory or NodeCache())
    raise TypeError(
        f"Expected a graph, not {type(graph).__name__}. Pass an fx.Graph, a "
        "GraphModule, an ExportedProgram, an ONNXProgram or an ONNX model; "
        "torch.export.export(model, args) makes one from a module."
    )
