"""A graph's quantised layers, and leaving some in float.

Scripts copy these functions, so each refers only to modules and to the others.
"""

import copy
from collections.abc import Collection
from typing import Any

from torch.fx import Graph, GraphModule, Node


def quantized_layers(graph: Graph) -> dict[str, list[Node]]:
    """The nodes that a quantizer has annotated, by layer.

    A layer is an operator with those that are fused to it, or reuse its output's
    scale. Its name is its module's path; where one call of the module has several,
    they are `path:matmul`, `path:matmul:1`, and so on.
    """
    marks = {node: node.meta.get("quantization_annotation") for node in graph.nodes}
    operators = [node for node in marks if marks[node] and node.all_input_nodes]
    heads: dict[Node, Node] = {}
    for node in operators:
        heads[node] = node
        for source in (each for each in node.all_input_nodes if each in heads):
            spec = marks[node].input_qspec_map.get(source)
            is_fused = not (spec or marks[source].output_qspec or [*source.users][1:])
            if is_fused or getattr(spec, "edge_or_node", None) is source:
                heads[node] = heads[source]
    for node in (each for each in marks if marks[each] and each not in heads):
        heads[node] = next((heads[user] for user in node.users if user in heads), node)
    members: dict[Node, list[Node]] = {}
    for node, head in heads.items():
        members.setdefault(head, []).append(node)
    calls: dict[tuple[str, str], list[Node]] = {}
    for head, nodes in members.items():
        found = [marks[node] for node in nodes]
        if any(m.output_qspec or any(m.input_qspec_map.values()) for m in found):
            stack = head.meta.get("nn_module_stack") or {"": ("",)}
            call, (path, *_) = [*stack.items()][-1]
            calls.setdefault((call, path), []).append(head)
    layers: dict[str, list[Node]] = {}
    for (_, path), own in calls.items():
        kinds = [getattr(h.target, "__name__", h.name).partition(".")[0] for h in own]
        for place, (head, kind) in enumerate(zip(own, kinds, strict=True)):
            earlier = kinds[:place].count(kind)
            name = path + f":{kind}" * (len(own) > 1) + f":{earlier}" * (earlier > 0)
            layers.setdefault(name, []).extend(members[head])
    return layers


def leaving_in_float(quantizer: Any, names: Collection[str]) -> Any:
    """A copy of a PT2E quantizer that does not quantise these layers."""

    def annotate(model: GraphModule) -> GraphModule:
        quantizer.annotate(model)
        layers, key = quantized_layers(model.graph), "quantization_annotation"
        marks = {node: node.meta[key] for node in model.graph.nodes if key in node.meta}
        specs: dict[Any, Any] = {}
        for node, mark in marks.items():
            specs[node] = mark.output_qspec
            specs |= {(read, node): s for read, s in mark.input_qspec_map.items()}
        dropped = {node for name in names for node in layers.get(name, ())}

        def unshared(spec: Any) -> Any:
            """A scale cannot be shared with a tensor that no longer has one."""
            at = getattr(spec, "edge_or_node", None)
            owner = at[1] if isinstance(at, tuple) else at
            return unshared(specs[at]) if owner in dropped else spec

        for node, mark in marks.items():
            mark.output_qspec = unshared(mark.output_qspec)
            inputs = mark.input_qspec_map.items()
            mark.input_qspec_map = {read: unshared(spec) for read, spec in inputs}
            if node in dropped:
                del node.meta[key]
        return model

    partial = copy.copy(quantizer)
    partial.annotate = annotate
    return partial
