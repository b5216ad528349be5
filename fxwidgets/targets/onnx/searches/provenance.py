"""Restoring the module and source line that decomposition drops from lowered nodes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from fxwidgets.compat.fx_nodes import (
    is_inlined_block,
    label_of,
    node_location,
    node_module,
    node_origins,
)
from fxwidgets.eager.graphs import BoundGraph, bind_program
from fxwidgets.values.inputs import InputSet

_META = ("stack_trace", "nn_module_stack")


def bind_lowered(
    lowered: ExportedProgram,
    captured: ExportedProgram,
    input_sets: Mapping[int, InputSet],
) -> BoundGraph:
    """A lowered program whose nodes say where they came from.

    Decomposition inlines ``no_grad`` and ``autocast`` blocks, and every node of a block
    gets the block's own metadata. Nodes inside a ``cond`` have no module at all.
    """
    blocks = {node.name: list(_inlined(node)) for node in captured.graph.nodes}
    by_block: dict[str, list[Node]] = defaultdict(list)
    for node in lowered.graph.nodes:
        origins = node_origins(node)
        if node.op == "call_function" and origins and blocks.get(origins[-1]):
            by_block[origins[-1]].append(node)
    for name, nodes in by_block.items():
        _restore(nodes, blocks[name])
    _propagate_modules(lowered.graph_module)
    return bind_program(lowered, input_sets)


def _subgraphs(node: Node) -> list[GraphModule]:
    owner = node.graph.owning_module
    attributes = [read for read in node.all_input_nodes if read.op == "get_attr"]
    found = [getattr(owner, str(read.target), None) for read in attributes]
    return [value for value in found if isinstance(value, GraphModule)]


def _inlined(node: Node) -> Iterator[Node]:
    """The nodes of a block that decomposition inlines, nested blocks included."""
    if is_inlined_block(node):
        for inner in (n for graph in _subgraphs(node) for n in graph.graph.nodes):
            if inner.op == "call_function":
                yield from list(_inlined(inner)) or [inner]


def _restore(nodes: Sequence[Node], originals: Sequence[Node]) -> None:
    """Pair nodes by operator. The rest get a source only if it is unambiguous."""
    ours, theirs = _by_operator(nodes), _by_operator(originals)
    paired = {
        place: match
        for name, places in ours.items()
        if len(places) == len(theirs[name])
        for place, match in zip(places, theirs[name], strict=True)
    }
    unpaired = set(range(len(originals))) - set(paired.values())
    for place, node in enumerate(nodes):
        if place in paired:
            sources = [originals[paired[place]]]
        else:
            low = max((m for p, m in paired.items() if p < place), default=0)
            later = (m for p, m in paired.items() if p > place)
            high = min(later, default=len(originals))
            sources = [originals[i] for i in unpaired if low <= i <= high]
        if len({(node_module(n), node_location(n)) for n in sources}) == 1:
            node.meta.update({k: v for k, v in sources[0].meta.items() if k in _META})


def _by_operator(nodes: Sequence[Node]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, node in enumerate(nodes):
        places[label_of(node).rpartition(".")[2].strip("_")].append(place)
    return places


def _propagate_modules(graph: GraphModule) -> None:
    for node in graph.graph.nodes:
        for subgraph in _subgraphs(node):
            for inner in subgraph.graph.nodes:
                if node_module(inner) is None and "nn_module_stack" in node.meta:
                    inner.meta["nn_module_stack"] = node.meta["nn_module_stack"]
            _propagate_modules(subgraph)
