"""Which values and nodes of an ONNX model correspond to which nodes of the FX graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx_ir as ir
import torch
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.fx import GraphModule, Node

from fxwidgets.compat.fx_nodes import node_module, node_value
from fxwidgets.compat.onnx_translation import fx_text, onnx_dtype, traced_module
from fxwidgets.eager.graphs import BoundGraph
from fxwidgets.records.bisections import Item
from fxwidgets.targets.onnx.searches.ranks import earliest
from fxwidgets.targets.onnx.searches.submodels import Submodel, ancestors, submodel
from fxwidgets.targets.onnx.session import feed, onnx_session, result_or_error


@dataclass(frozen=True)
class Alignment:
    """An ONNX model paired with the lowered program that it was translated from.

    The exporter names each value after its FX node. Optimisation drops some of those
    values, and keeps the names of the rest.
    """

    bound: BoundGraph
    model: ir.Model

    @cached_property
    def _inputs(self) -> list[Node]:
        """The placeholders that the model has inputs for, which can be renamed."""
        assert self.bound.program is not None
        return [
            self.bound.named[spec.arg.name]
            for spec in self.bound.program.graph_signature.input_specs
            if spec.kind == InputKind.USER_INPUT
            and not isinstance(spec.arg, ConstantArgument)
        ]

    @cached_property
    def values(self) -> dict[Node, ir.Value]:
        """The ONNX tensor of each node that has one, in the order of the nodes."""
        graph = self.model.graph
        made = [*graph.initializers.values(), *(v for n in graph for v in n.outputs)]
        named = {value.name: value for value in made}
        found = {n: named[n.name] for n in self.bound.nodes if n.name in named}
        if len(graph.outputs) == len(self.bound.results):  # Outputs can be renamed.
            found = {n: v for n, v in found.items() if not v.is_graph_output()}
            found.update(zip(self.bound.results, graph.outputs, strict=True))
        return {
            node: value
            for node in self.bound.nodes
            if (value := found.get(node)) is not None
            and node.users
            and isinstance(value.type, ir.TensorType)
        }

    @cached_property
    def nodes(self) -> dict[ir.Value, Node]:
        return {value: node for node, value in self.values.items()}

    def origin(self, node: ir.Node) -> Node | None:
        """The FX node that an ONNX node came from, which may be in a subgraph."""
        if (found := self._by_text.get(fx_text(node))) is not None:
            return found
        # A rewrite may leave no metadata. The value that it computes has kept its name.
        while True:
            for value in node.outputs:
                if value.name in self._named:
                    return self._named[value.name]
            readers = [reader for v in node.outputs for reader in v.consumers()]
            if not readers:
                return None
            node = readers[0]

    def mistyped_before(self, node: Node) -> Node | None:
        """The node at which the dtype of one of ``node``'s inputs first went wrong."""
        return earliest(node, lambda n: filter(self._is_mistyped, n.all_input_nodes))

    def onnx_nodes(self, nodes: Iterable[Node]) -> list[ir.Node]:
        """What computes these nodes' values from those of other FX nodes."""
        outputs = [self.values[node] for node in nodes]
        found = ancestors(outputs, self.nodes.__contains__)
        return [node for node in found if node.op_type != "Constant"]

    def region(self, nodes: Iterable[Node]) -> list[Node]:
        """These nodes, and those before them whose values the model no longer has."""
        found, stack = set(), list(nodes)
        while stack:
            if (node := stack.pop()) not in found and node in self.bound.position:
                found.add(node)
                stack += [n for n in node.all_input_nodes if n not in self.values]
        return sorted(found)

    def part(self, nodes: Sequence[Node], *, alone: bool) -> Submodel:
        """A model for these nodes' values.

        Args:
            alone: Whether each reads the other nodes' values as inputs, and not from
                the ONNX nodes before it.
        """
        outputs = [self.values[node] for node in nodes]
        # Refusing a fed value for its shape would be no failure of the model's.
        return submodel(
            self.model, outputs, lambda v: alone and v in self.nodes, shapes=not alone
        )

    def feed(self, input_set: int) -> dict[ir.Value, Any]:
        bound = self.bound.inputs(input_set)
        return feed(self.model, [bound[node] for node in self._inputs])

    def outputs(self, optimise: bool = False) -> list[list[Any]]:
        """The model's outputs on each input set."""
        model, feeds = self.model, [*map(self.feed, self.bound.input_sets)]
        if _has_clashing_names(model):
            part = submodel(model, list(model.graph.outputs), lambda value: False)
            model, feeds = part.model, [*map(part.feed, feeds)]
        with onnx_session(model, optimise=optimise) as run:
            return [*map(run, feeds)]

    def run_error(self) -> Exception | None:
        """What onnxruntime raises on the model, with its own optimisation off."""
        outcome = result_or_error(self.outputs)
        return outcome if isinstance(outcome, Exception) else None

    def _is_mistyped(self, node: Node) -> bool:
        example, value = node_value(node), self.values.get(node)
        if value is None or not isinstance(example, torch.Tensor):
            return False
        return value.dtype != onnx_dtype(example.dtype)

    @cached_property
    def _named(self) -> dict[str | None, Node]:
        return {value.name: node for node, value in self.values.items()}

    @cached_property
    def _by_text(self) -> dict[str | None, Node]:
        graphs = [m for m in self.bound.module.modules() if isinstance(m, GraphModule)]
        return {n.format_node(): n for m in reversed(graphs) for n in m.graph.nodes}


def _has_clashing_names(model: ir.Model) -> bool:
    """Between two passes that is allowed, and a later pass renames the values."""
    names = [value.name for node in model.graph for value in node.outputs if value.name]
    return len(names) > len(set(names))


def onnx_item(node: ir.Node, origin: Node | None) -> Item:
    """An ONNX node as an item of a search, under its FX node's name if it has one."""
    if origin is None:
        return Item(str(node.name), node.op_type, traced_module(node))
    return Item(origin.name, node.op_type, node_module(origin))
