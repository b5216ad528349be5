"""Lowering with ExecuTorch, and reading the programs that it makes."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import LoweredBackendModule
from torch.export import ExportedProgram
from torch.fx import GraphModule

from fxwidgets.records.graphs import scoped


@dataclass(frozen=True)
class Partition:
    """One call of a delegate, with the names that its nodes have in a snapshot."""

    backend: str
    nodes: frozenset[str]


def to_edge(program: ExportedProgram, options: Mapping[str, Any]) -> Any:
    """``to_edge_transform_and_lower``, by default with XNNPACK's partitioner."""
    # Lowering adds to the lists in the configuration, and so would change the user's.
    config = copy.deepcopy(options.get("compile_config") or EdgeCompileConfig())
    given = {"partitioner": [XnnpackPartitioner()], **options, "compile_config": config}
    return to_edge_transform_and_lower(program, **given)


def partitions(graph: GraphModule, scope: str = "") -> Iterator[Partition]:
    """Those of a lowered graph and its subgraphs, in the order in which they run."""
    for node in graph.graph.find_nodes(op="get_attr"):
        held = getattr(graph, str(node.target), None)
        if isinstance(held, LoweredBackendModule):
            calls = (
                n for n in held.original_module.graph.nodes if n.op != "placeholder"
            )
            names = frozenset(scoped(scope, call.name) for call in calls)
            yield Partition(held.backend_id, names)
        elif isinstance(held, GraphModule):
            yield from partitions(held, f"{scope}.{node.target}".lstrip("."))


def data_files(manager: Any) -> list[str]:
    """The names of the ``.ptd`` files in which it keeps constants."""
    return [f"{name.removesuffix('.ptd')}.ptd" for name in manager._tensor_data or ()]
