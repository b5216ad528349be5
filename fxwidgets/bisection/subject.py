"""The graph under search, in one form for graph modules, programs and plain modules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import torch
from torch import nn
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node

from fxwidgets.compat.capture import helper_lines_kept
from fxwidgets.compat.fx_graphs import is_input_guard, user_inputs
from fxwidgets.compat.fx_nodes import label_of, node_module, node_value
from fxwidgets.records.bisections import Item
from fxwidgets.tracing.state import ModelState
from fxwidgets.values.inputs import InputSet, grouped, signature_of
from fxwidgets.values.nested import take_apart, tensors_in

Feed = dict[Node, Any]

_CALLS = ("call_function", "call_method", "call_module")


@dataclass(frozen=True)
class Subject:
    """A graph, and the values that enter it.

    Attributes:
        constants: Weights and subgraphs, be they attributes or lifted to inputs.
        bind: The value of each other placeholder in a call.
        program: The program that the graph belongs to, if any.
    """

    module: GraphModule
    constants: Feed
    bind: Callable[[InputSet], Feed]
    program: ExportedProgram | None = None

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes that compute something, in order. These are what is searched."""
        nodes = self.module.graph.nodes
        return [
            node for node in nodes if node.op in _CALLS and not is_input_guard(node)
        ]

    @cached_property
    def position(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    @cached_property
    def named(self) -> dict[str, Node]:
        return {node.name: node for node in self.module.graph.nodes}

    @cached_property
    def last_use(self) -> dict[Node, int]:
        """The position of each node's last reader; past the end for an output."""
        last = {
            read: index
            for index, node in enumerate(self.nodes)
            for read in node.all_input_nodes
        }
        outputs = self.module.graph.output_node().all_input_nodes
        return last | dict.fromkeys(outputs, len(self.nodes))

    @cached_property
    def results(self) -> list[Node]:
        """The nodes that the caller gets, less a program's write-backs."""
        returned = take_apart(self.module.graph.output_node().args[0]).leaves
        if self.program is not None:
            specs = self.program.graph_signature.output_specs
            kinds = zip(returned, specs, strict=True)
            returned = [v for v, spec in kinds if spec.kind == OutputKind.USER_OUTPUT]
        return [value for value in returned if isinstance(value, Node)]

    def takes(self, input_set: InputSet) -> bool:
        """Whether the sizes that the trace fixed, or tied together, are so here too."""
        symbols: dict[str, int] = {}
        for node, value in self.bind(input_set).items():
            example = node_value(node)
            if isinstance(example, torch.Tensor) and isinstance(value, torch.Tensor):
                for traced, size in zip(example.shape, value.shape, strict=False):
                    name = str(traced)
                    if size != (
                        int(name) if name.isdigit() else symbols.setdefault(name, size)
                    ):
                        return False
        return True

    def leading_to(self, node: Node, depth: int) -> list[Node]:
        """A node and those at most ``depth`` steps before it, in order."""
        found = {node}
        for _ in range(depth):
            found |= {r for n in found for r in n.all_input_nodes if r in self.position}
        return sorted(found)

    def with_graph(self, graph: GraphModule) -> "Subject":
        """Another form of this graph, with the same inputs and outputs in order."""
        twin = dict(zip(_placeholders(self.module), _placeholders(graph), strict=True))

        def moved(feed: Feed) -> Feed:
            return {twin[node]: value for node, value in feed.items() if node in twin}

        constants = _attributes(graph) | moved(self.constants)
        return Subject(graph, constants, lambda s: moved(self.bind(s)), self.program)

    def items(self) -> tuple[Item, ...]:
        return tuple(
            Item(node.name, label_of(node), node_module(node)) for node in self.nodes
        )

    def function(self, node: Node) -> Callable[..., Any]:
        """What a node calls with its arguments."""
        if callable(node.target):
            return node.target
        if node.op == "call_module":
            return self.module.get_submodule(node.target)
        return partial(_call_method, node.target)


def program_subject(program: ExportedProgram) -> Subject:
    graph = program.graph_module
    state = program.state_dict | program.constants
    constants, inputs = _attributes(graph), []
    specs = program.graph_signature.input_specs
    for node, spec in zip(_placeholders(graph), specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(node)
        elif spec.kind == InputKind.TOKEN:
            constants[node] = torch.empty(0)
        else:
            constants[node] = state[str(spec.target)]

    def bind(input_set: InputSet) -> Feed:
        return dict(zip(inputs, user_inputs(program, *input_set), strict=True))

    return Subject(graph, constants, bind, program)


def graph_subject(graph: GraphModule) -> Subject:
    def bind(input_set: InputSet) -> Feed:
        bound = signature_of(graph.forward).bind(*input_set.args, **input_set.kwargs)
        bound.apply_defaults()
        values = graph.graph.process_inputs(*bound.arguments.values())
        return dict(zip(_placeholders(graph), values, strict=True))

    return Subject(graph, _attributes(graph), bind)


def require_one_structure(input_sets: Sequence[InputSet]) -> None:
    """Refuse input sets that no single exported graph could serve."""
    if len(groups := grouped(input_sets)) > 1:
        raise ValueError(
            f"Input sets {groups[0][0]} and {groups[1][0]} differ in more than sizes "
            "and data, so one exported graph cannot serve both. Search them separately."
        )


def captured(module: nn.Module, input_sets: Mapping[int, InputSet]) -> ExportedProgram:
    """Export a module, with the sizes that differ between input sets left symbolic."""
    # Sizes 0 and 1 are always fixed, so trace from the largest input set.
    ordered = sorted(
        input_sets.values(), key=lambda s: -sum(map(torch.numel, _flat(s)))
    )
    example = ordered[0].copy()
    shapes = ShapesCollection()
    for tensor, *others in zip(*map(_flat, [example, *ordered[1:]]), strict=True):
        if varying := {
            axis: Dim.AUTO
            for axis, size in enumerate(tensor.shape)
            if any(other.shape[axis] != size for other in others)
        }:
            shapes[tensor] = varying
    with ModelState(module).restoring(), helper_lines_kept():
        dynamic = shapes.dynamic_shapes(module, *example) if len(shapes) else None
        return torch.export.export(module, *example, dynamic_shapes=dynamic)


def _flat(input_set: InputSet) -> list[torch.Tensor]:
    return tensors_in((input_set.args, sorted(input_set.kwargs.items())))


def _placeholders(graph: GraphModule) -> list[Node]:
    return [node for node in graph.graph.nodes if node.op == "placeholder"]


def _attributes(graph: GraphModule) -> Feed:
    return {
        node: reduce(getattr, node.target.split("."), graph)
        for node in graph.graph.nodes
        if node.op == "get_attr"
    }


def _call_method(name: str, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)
