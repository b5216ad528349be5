"""A part of an ONNX model as a model of its own. Weights are shared, never copied."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import onnx_ir as ir

IsFed = Callable[[ir.Value], bool]


@dataclass(frozen=True)
class Submodel:
    """A model that computes some values of another.

    Attributes:
        inputs: For each of its inputs, the corresponding value in the original.
        nodes: The original's nodes that it holds.
    """

    model: ir.Model
    inputs: dict[ir.Value, ir.Value]
    nodes: list[ir.Node]

    def feed(self, known: Mapping[ir.Value, Any]) -> dict[ir.Value, Any]:
        return {own: known[value] for own, value in self.inputs.items()}


def ancestors(outputs: Iterable[ir.Value], is_fed: IsFed) -> list[ir.Node]:
    """The nodes that compute ``outputs`` from fed values, in an order that runs."""
    done: dict[ir.Node, None] = {}
    seen: set[ir.Node] = set()
    producers = [value.producer() for value in outputs]
    stack = [(node, False) for node in reversed(producers) if node is not None]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            needed = (value.producer() for value in reads(node) if not is_fed(value))
            stack += [(producer, False) for producer in needed if producer]
    return list(done)


def submodel(
    model: ir.Model, outputs: Sequence[ir.Value], is_fed: IsFed, *, shapes: bool = True
) -> Submodel:
    """The part that computes ``outputs``. Every read of a fed value becomes an input.

    A value can be both: its node then computes it, and its readers get what is fed.

    Args:
        shapes: Whether values declare their shapes, which onnxruntime then enforces.
    """
    nodes = ancestors(outputs, is_fed)
    opsets = dict(model.opset_imports)
    graph = ir.Graph([], [], nodes=[], opset_imports=opsets, name="part")
    numbers = count()
    inputs: dict[ir.Value, ir.Value] = {}
    entering: dict[ir.Value, ir.Value] = {}
    computed: dict[ir.Value, ir.Value] = {}

    def like(value: ir.Value) -> ir.Value:
        name = f"{value.name}#{next(numbers)}"
        return ir.Value(
            name=name, type=value.type, shape=value.shape if shapes else None
        )

    def read(value: ir.Value) -> ir.Value:
        if value in computed and not is_fed(value):
            return computed[value]
        if value not in entering:
            made = entering[value] = like(value)
            if value.const_value is None or is_fed(value):
                graph.inputs.append(made)
                inputs[made] = value
            else:
                made.const_value = _shared(value.const_value)
                graph.register_initializer(made)
        return entering[value]

    for node in nodes:
        results = [like(v) if v.name else ir.Value(name="") for v in node.outputs]
        graph.append(_copy(node, read, results))
        computed.update(zip(node.outputs, results, strict=True))
    for value in outputs:
        source = computed.get(value) or read(value)
        result = ir.Value(name=f"output#{next(numbers)}", type=value.type)
        graph.append(ir.Node("", "Identity", [source], outputs=[result]))
        graph.outputs.append(result)
    functions = list(model.functions.values())
    part = ir.Model(graph, ir_version=model.ir_version, functions=functions)
    return Submodel(part, inputs, nodes)


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """A node's inputs, and the outer-scope values that its subgraphs read."""
    yield from filter(None, node.inputs)
    for graph in subgraphs(node):
        for value in (*(v for inner in graph for v in reads(inner)), *graph.outputs):
            if value.graph is not graph:
                yield value


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    attributes = node.attributes.values()
    return [a.as_graph() for a in attributes if a.type == ir.AttributeType.GRAPH]


def _shared(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    # Serialising names a tensor after its value, and the original must keep its name.
    return ir.LazyTensor(lambda: tensor, tensor.dtype, ir.Shape(tensor.shape.numpy()))


def _copy(
    node: ir.Node, read: Callable[[ir.Value], ir.Value], outputs: list[ir.Value]
) -> ir.Node:
    outer = set(reads(node))
    attributes = []
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            graph = attribute.as_graph().clone(allow_outer_scope_values=True)
            for inner in graph.all_nodes():
                for index, value in enumerate(inner.inputs):
                    if value is not None and value in outer:
                        inner.replace_input_with(index, read(value))
            attribute = ir.AttrGraph(attribute.name, graph)
        attributes.append(attribute)
    return ir.Node(
        node.domain,
        node.op_type,
        [None if value is None else read(value) for value in node.inputs],
        attributes,
        overload=node.overload,
        outputs=outputs,
        version=node.version,
    )
