"""An FX graph with its weights and inputs bound, to be run node by node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node, map_arg

from fxwidgets.compat.fx_graphs import is_input_guard, placeholder_values, user_inputs
from fxwidgets.compat.fx_nodes import label_of, node_module, node_value
from fxwidgets.records.bisections import Item
from fxwidgets.values.inputs import InputSet, signature_of
from fxwidgets.values.nested import flatten

Feed = dict[Node, Any]
NodeVisitor = Callable[[Node, Any], None]

_CALLS = ("call_function", "call_method", "call_module")


class NodeError(Exception):
    """A node raised when the graph ran eagerly. The cause is what it raised."""

    def __init__(self, node: Node) -> None:
        super().__init__(f"Node {node.name} raised in eager mode.")
        self.node = node


@dataclass(frozen=True)
class BoundGraph:
    """A graph, and the values that enter it.

    Attributes:
        constants: Weights and subgraphs, whether attributes or lifted to inputs.
        input_sets: The input sets to run it on, by their index in the report.
        bind: Maps an input set to the values of the remaining placeholders.
        program: The program that the graph belongs to, if any.
    """

    module: GraphModule
    constants: Feed
    input_sets: Mapping[int, InputSet]
    bind: Callable[[InputSet], Feed]
    program: ExportedProgram | None = None

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes that compute something, in order. The node search covers these."""
        nodes = self.module.graph.nodes
        return [n for n in nodes if n.op in _CALLS and not is_input_guard(n)]

    @cached_property
    def position(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    @cached_property
    def named(self) -> dict[str, Node]:
        return {node.name: node for node in self.module.graph.nodes}

    @cached_property
    def last_use(self) -> dict[Node, int]:
        """The position of each node's last reader; past the end for an output."""
        last = {read: i for n, i in self.position.items() for read in n.all_input_nodes}
        outputs = self.module.graph.output_node().all_input_nodes
        return last | dict.fromkeys(outputs, len(self.nodes))

    @cached_property
    def results(self) -> list[Node]:
        """The user's outputs, without those that stand for a program's mutations."""
        returned = flatten(self.module.graph.output_node().args[0]).leaves
        if self.program is not None:
            specs = self.program.graph_signature.output_specs
            kinds = zip(returned, specs, strict=True)
            returned = [v for v, spec in kinds if spec.kind == OutputKind.USER_OUTPUT]
        return [value for value in returned if isinstance(value, Node)]

    def accepts(self, input_set: int) -> bool:
        """Whether the input set fits the trace's static sizes and shared symbols."""
        symbols: dict[str, int] = {}
        for node, value in self.inputs(input_set).items():
            example = node_value(node)
            if isinstance(example, torch.Tensor) and isinstance(value, torch.Tensor):
                for traced, size in zip(example.shape, value.shape, strict=False):
                    name = str(traced)
                    known = int(name) if name.isdigit() else size
                    if symbols.setdefault(name, known) != size:
                        return False
        return True

    def leading_to(self, node: Node, depth: int) -> list[Node]:
        """A node and those at most ``depth`` steps before it, in order."""
        found = {node}
        for _ in range(depth):
            found |= {r for n in found for r in n.all_input_nodes if r in self.position}
        return sorted(found)

    def with_graph(self, graph: GraphModule) -> "BoundGraph":
        """These bindings on another graph, which has the same inputs and outputs."""
        old, new = (g.graph.find_nodes(op="placeholder") for g in (self.module, graph))
        new_of = dict(zip(old, new, strict=True))

        def moved(feed: Feed) -> Feed:
            return {new_of[n]: value for n, value in feed.items() if n in new_of}

        constants = _attributes(graph) | moved(self.constants)
        return replace(
            self, module=graph, constants=constants, bind=lambda s: moved(self.bind(s))
        )

    def items(self) -> tuple[Item, ...]:
        return tuple(Item(n.name, label_of(n), node_module(n)) for n in self.nodes)

    def inputs(self, input_set: int) -> Feed:
        return self.bind(self.input_sets[input_set])

    def call(self, node: Node, values: Feed) -> Any:
        """What a node returns, given the values of the nodes that it reads."""
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        return self.function(node)(*args, **kwargs)

    def run(self, nodes: Sequence[Node], values: Feed) -> Iterator[tuple[Node, Any]]:
        """Each node with its value, starting from ``values``, which stay unchanged.

        A value is dropped after its last reader, which may have written to it.

        Raises:
            NodeError: If a node raises.
        """
        live = dict(values)
        last = {read: node for node in nodes for read in node.all_input_nodes}
        for node in nodes:
            try:
                live[node] = self.call(node, live)
            except Exception as error:
                raise NodeError(node) from error
            yield node, live[node]
            for held in (*node.all_input_nodes, node):
                if last.get(held, node) is node:
                    del live[held]

    def visit(self, input_set: int, visit: NodeVisitor) -> None:
        """Run the whole graph, and visit each node with its value, inputs first."""
        given = self.inputs(input_set) | self.constants
        for node, value in chain(given.items(), self.run(self.nodes, given)):
            visit(node, value)

    def function(self, node: Node) -> Callable[..., Any]:
        """What a node calls with its arguments."""
        if callable(node.target):
            return node.target
        if node.op == "call_module":
            return self.module.get_submodule(node.target)
        return partial(_call_method, node.target)


def bind_program(
    program: ExportedProgram, input_sets: Mapping[int, InputSet]
) -> BoundGraph:
    graph = program.graph_module
    state = program.state_dict | program.constants
    constants, inputs = _attributes(graph), []
    specs = program.graph_signature.input_specs
    for node, spec in zip(graph.graph.find_nodes(op="placeholder"), specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(node)
        elif spec.kind == InputKind.TOKEN:
            constants[node] = torch.empty(0)
        else:
            constants[node] = state[str(spec.target)]

    def bind(input_set: InputSet) -> Feed:
        return dict(zip(inputs, user_inputs(program, *input_set), strict=True))

    return BoundGraph(graph, constants, input_sets, bind, program)


def bind_graph(graph: GraphModule, input_sets: Mapping[int, InputSet]) -> BoundGraph:
    def bind(input_set: InputSet) -> Feed:
        bound = signature_of(graph.forward).bind(*input_set.args, **input_set.kwargs)
        bound.apply_defaults()
        values = placeholder_values(graph, [*bound.arguments.values()])
        return dict(zip(graph.graph.find_nodes(op="placeholder"), values, strict=True))

    return BoundGraph(graph, _attributes(graph), input_sets, bind)


def _attributes(graph: GraphModule) -> Feed:
    nodes = graph.graph.find_nodes(op="get_attr")
    return {node: attrgetter(node.target)(graph) for node in nodes}


def _call_method(name: str, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)
