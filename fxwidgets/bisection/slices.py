"""Extracting some nodes of a graph as a graph module of their own."""

import copy
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from torch import nn
from torch.fx import Graph, GraphModule, Node

from fxwidgets.bisection.reference import ReferenceValues, restoring_modules
from fxwidgets.eager.graphs import BoundGraph, Feed
from fxwidgets.faults.scripts.literals import (
    LITERALS,
    attribute_name,
    forward_lines,
    literal,
)
from fxwidgets.values.comparing import Named, numbers_in
from fxwidgets.values.informative import vacuous_among
from fxwidgets.values.nested import copied, copy_leaf, flatten, tensors_in
from fxwidgets.values.randomness import seeded
from fxwidgets.values.results import written_name

_VALUE_META = ("val", "example_value", "tensor_meta")


@dataclass(frozen=True)
class Slice:
    """Some nodes of a graph, and what they read from the rest on one input set.

    Sizes and other Python values are written into the slice. Weights, and tensors that
    are computed from no input, are its attributes. So what is constant for a back end
    in the whole graph is constant here.

    Attributes:
        given: The values that enter, each as it was when the slice first read it.
        results: The nodes whose values leave, with the reference's values.
        written: The given values that the slice overwrites. It returns them too, since
            a back end need not be able to write to its inputs.
        folded: The given tensors that the graph computes from no input.
    """

    bound: BoundGraph
    nodes: tuple[Node, ...]
    given: Feed
    results: Feed
    written: tuple[Node, ...] = ()
    folded: frozenset[Node] = frozenset()

    @cached_property
    def inputs(self) -> list[Node]:
        """The given values that are arguments of the slice."""
        constants = set(self.constants)
        return [
            node
            for node, value in self.given.items()
            if node in self.written or not (node in constants or _is_literal(value))
        ]

    @property
    def constants(self) -> list[Node]:
        """The given values that are attributes of the slice."""
        weights = self.bound.constants
        fixed = (n for n in self.given if n in weights or n in self.folded)
        return [node for node in fixed if node not in self.written]

    @property
    def output_names(self) -> list[str]:
        after = [written_name(node.name) for node in self.written]
        return [*(node.name for node in self.results), *after]

    def named(self, outputs: Iterable[Any]) -> Named:
        """The numbers and tensors in a run's outputs, named after their nodes."""
        pairs = zip(self.output_names, outputs, strict=True)
        return [item for name, value in pairs for item in numbers_in(value, name)]

    def arguments(self) -> list[Any]:
        """A copy of the arguments that a call may mutate."""
        return [_private_copy(self.given[node]) for node in self.inputs]

    def graph(self) -> Graph:
        """A new graph of the slice. Its nodes keep their names and metadata."""
        graph = Graph()
        made: dict[Node, Any] = dict(self.given)
        for node in self.inputs:
            made[node] = _stub_node(node, graph, "placeholder", node.name)
        for node in self.constants:
            made[node] = _stub_node(node, graph, "get_attr", _target(node))
        for node in self.nodes:
            made[node] = graph.node_copy(node, made.__getitem__)
        graph.output(tuple(made[node] for node in (*self.results, *self.written)))
        return graph

    def attributes(self) -> dict[str, Any]:
        """The weights and submodules that its graph refers to. They are not copies."""
        called = [node for node in self.nodes if node.op == "call_module"]
        return {_target(n): self.given[n] for n in self.constants} | {
            str(node.target): self.bound.function(node) for node in called
        }

    def module(self) -> GraphModule:
        """A new graph module with its own weights, which a back end may mutate."""
        attributes = self.attributes()
        owned = {
            name: _private_copy(value)
            for name, value in attributes.items()
            if attributes.keys().isdisjoint(_parents(name))
        }
        for node in self.constants:
            name, weight = _target(node), self.bound.constants.get(node)
            if name in owned and isinstance(weight, nn.Parameter):
                owned[name] = nn.Parameter(owned[name], requires_grad=False)
        module = GraphModule(_module_with(owned), self.graph(), "Slice")
        module.training = False
        return module

    def code(self) -> str:
        """The slice as a ``forward``. No graph is built for this."""
        spelled = {n: f"self.{attribute_name(_target(n))}" for n in self.constants}
        inline = self.given.keys() - spelled.keys() - set(self.inputs)
        spelled |= {node: literal(self.given[node]) for node in inline}
        outputs = (*self.results, *self.written)
        return "\n".join(forward_lines(self.inputs, self.nodes, outputs, spelled))

    def run(self) -> list[Any]:
        """Its outputs in eager mode, on copies of what it is given."""
        values = {node: _private_copy(value) for node, value in self.given.items()}
        modules = [self.bound.function(n) for n in self.nodes if n.op == "call_module"]
        with seeded(), torch.no_grad(), restoring_modules(modules):
            ran = self.bound.run(self.nodes, values)
            values |= {node: value for node, value in ran if node in self.results}
        return [values[node] for node in (*self.results, *self.written)]


def slice_of(
    nodes: Sequence[Node], values: ReferenceValues, exposed: Collection[Node] = ()
) -> Slice:
    """The slice of ``nodes``. It returns all that leaves it, and ``exposed``."""
    inside = set(nodes)
    given: Feed = {}
    results: Feed = {}
    for node, made in values.calls(nodes):
        for read, value in made.arguments.items():
            if read not in inside:
                given.setdefault(read, value)
        leaves = node in exposed or not node.users or not inside.issuperset(node.users)
        if leaves and numbers_in(made.result):
            results[node] = made.result
    folded = {n for n in given.keys() & values.constant if torch.is_tensor(given[n])}
    piece = Slice(values.bound, tuple(nodes), given, results, folded=frozenset(folded))
    if inside.isdisjoint(values.impure):
        return piece
    tensors = tuple(node for node, value in given.items() if tensors_in(value))
    after = zip(tensors, replace(piece, results={}, written=tensors).run(), strict=True)
    written = (node for node, value in after if not same_data(given[node], value))
    return replace(piece, written=tuple(written))


def boundary_of(piece: Slice) -> tuple[GraphModule, list[Any]]:
    """A graph with a slice's inputs and outputs but no operator, and its arguments."""
    outputs = {n: v for n, v in piece.results.items() if torch.is_tensor(v)}
    given = {node: piece.given[node] for node in piece.inputs} | outputs
    empty = Slice(piece.bound, (), given, outputs, folded=frozenset(outputs))
    return empty.module(), empty.arguments()


def last_informative(piece: Slice, values: ReferenceValues) -> set[Node] | None:
    """The last nodes that prove something, behind outputs that are all constant.

    It is empty if the outputs will do, and ``None`` if nothing in the slice does.
    """
    inputs = [piece.given[node] for node in piece.inputs]
    weights = tensors_in([piece.given[node] for node in piece.constants])

    def is_informative(value: Any) -> bool:
        results = numbers_in(value)
        return len(vacuous_among(results, inputs, lambda: weights)) < len(results)

    if piece.written or is_informative([*piece.results.values()]):
        return set()
    informative = {
        node
        for node, call in values.calls(piece.nodes)
        if tensors_in(call.result) and is_informative(call.result)
    }
    return {node for node in informative if node.users.keys() - informative} or None


def same_data(first: Any, second: Any) -> bool:
    """Whether two values hold exactly equal tensors. NaN equals NaN."""
    return all(
        a.layout != torch.strided
        or (a.shape == b.shape and (a.equal(b) or _equal_but_for_nan(a, b)))
        for a, b in zip(tensors_in(first), tensors_in(second), strict=True)
    )


def _equal_but_for_nan(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(((a == b) | (a.isnan() & b.isnan())).all())


def _target(node: Node) -> str:
    if node.op == "get_attr":
        return str(node.target)
    # A computed node may be named after a method of ``nn.Module``, such as ``to``.
    return node.name if node.op == "placeholder" else f"constant_{node.name}"


def _parents(path: str) -> Iterable[str]:
    return accumulate(path.split(".")[:-1], "{}.{}".format)


def _module_with(attributes: dict[str, Any]) -> nn.Module:
    """A module that has these attributes at their dotted paths."""
    root = nn.Module()
    for path, value in attributes.items():
        *steps, name = path.split(".")
        owner = root
        for step in steps:
            if not hasattr(owner, step):
                owner.add_module(step, nn.Module())
            owner = getattr(owner, step)
        setattr(owner, name, value)
    return root


def _stub_node(node: Node, graph: Graph, opcode: str, target: str) -> Node:
    made = graph.create_node(opcode, target, name=node.name)
    made.meta = {k: v for k, v in node.meta.items() if k in _VALUE_META}
    return made


def _is_literal(value: Any) -> bool:
    plain = not isinstance(value, torch.Size)  # FX would turn it into a tuple.
    return plain and all(isinstance(v, LITERALS) for v in flatten(value).leaves)


def _private_copy(value: Any) -> Any:
    if isinstance(value, nn.Module):
        # deepcopy refuses a computed tensor, such as the old weight_norm leaves behind.
        attributes = [v for module in value.modules() for v in vars(module).values()]
        memo = {id(v): copy_leaf(v) for v in attributes if isinstance(v, torch.Tensor)}
        return copy.deepcopy(value, memo)
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return _with_same_strides(value)
    return copied(value)


def _with_same_strides(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the original's strides, on which a kernel's fault can depend."""
    clone = tensor.detach().clone()
    if clone.stride() == tensor.stride() or not tensor.numel():
        return clone
    shape, strides = tensor.shape, tensor.stride()
    span = 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    return tensor.detach().as_strided((span,), (1,)).clone().as_strided(shape, strides)
