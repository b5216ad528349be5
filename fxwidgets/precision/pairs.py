"""The quantise and dequantise pairs of a converted graph, and the layers they serve."""

from collections import ChainMap
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch.fx import Node

from fxwidgets.compat.fx_nodes import is_aten_like
from fxwidgets.compat.tensors import written_arguments
from fxwidgets.eager.graphs import Feed, bind_graph
from fxwidgets.quantization.steps import Quantization


@dataclass(frozen=True)
class Pair:
    """A quantise and dequantise pair, on the way to one node that reads it.

    Attributes:
        nodes: From ``source`` on, with any that choose a dynamic scale.
        producer: The layer that has it for its output, if one does.
        consumer: The layer that has it for that node's input, if one does.
    """

    source: Node
    nodes: tuple[Node, ...]
    producer: str | None
    consumer: str | None

    def is_kept(self, in_float: Collection[str]) -> bool:
        """It goes only when the layers on both its sides are in float."""
        layers = {self.producer, self.consumer} - {None}
        return not layers or any(layer not in in_float for layer in layers)


@dataclass(frozen=True)
class Read:
    """Where an argument of a node comes from, and the pairs on its way."""

    origin: Node
    pairs: tuple[Pair, ...] = ()


class ConvertedGraph:
    """The nodes of the float graph, each with how it reads the others once converted.

    Attributes:
        nodes: Those that compute something, in order.
        output: The graph's output node.
        layers: The nodes of each layer, in the order of their first.
        reads: For each node, by the argument that it has in the converted graph.
    """

    def __init__(self, quantization: Quantization) -> None:
        assert quantization.unfolded is not None
        self.bound = bound = bind_graph(quantization.unfolded, {})
        self._annotations = annotations = quantization.annotations
        self.nodes = [node for node in bound.nodes if node.name in annotations.nodes]
        self.output = bound.module.graph.output_node()
        self.layers = {
            layer: nodes
            for layer, names in annotations.layers.items()
            if (nodes := [bound.named[name] for name in names if name in bound.named])
        }
        self.reads = {
            node: {each: self._read(node, each) for each in node.all_input_nodes}
            for node in (*self.nodes, self.output)
        }
        self._weights: dict[Node, Any] = {}

    @cached_property
    def writes_in_place(self) -> bool:
        """Whether a node may. A higher-order operator's body is not looked into."""
        return any(
            written_arguments(node.target)
            if is_aten_like(node.target)
            else any(read.op == "get_attr" for read in node.all_input_nodes)
            for node in self.nodes
        )

    @cached_property
    def last_reader(self) -> dict[Node, Node]:
        return {r.origin: n for n, reads in self.reads.items() for r in reads.values()}

    @cached_property
    def output_pairs(self) -> dict[Node, Pair]:
        """The pair that rounds a node's output for all its readers."""
        reads = (read for each in self.reads.values() for read in each.values())
        first = ((read.origin, read.pairs[0]) for read in reads if read.pairs)
        return {node: pair for node, pair in first if pair.producer is not None}

    def rounded(self, pair: Pair, value: Any) -> Any:
        """``value`` after the pair. A weight is rounded only once."""
        last = pair.nodes[-1]
        if value is not self.bound.constants.get(pair.source):
            return self.values_in(pair, value)[last]
        if last not in self._weights:
            self._weights[last] = self.values_in(pair, value)[last]
        return self._weights[last]

    def values_in(self, pair: Pair, value: Any) -> Feed:
        """The values that the pair's nodes read and make, given its source's."""
        values: Any = ChainMap({pair.source: value}, self.bound.constants)
        for node in pair.nodes:
            values[node] = self.bound.call(node, values)
        feed: Feed = values
        return feed

    def _is_inserted(self, node: Node) -> bool:
        return node.op == "call_function" and node.name not in self._annotations.nodes

    def _read(self, reader: Node, argument: Node) -> Read:
        path = [argument]
        while self._is_inserted(path[-1]):
            path.append(path[-1].all_input_nodes[0])
        origin, ends = path[-1], [*zip(path[2::2], path[::2], strict=False)][::-1]
        producer = self._annotations.outputs.get(origin.name)
        consumer = self._annotations.inputs.get((origin.name, reader.name))
        pairs = (
            Pair(
                source,
                self._between(source, last),
                producer if source is origin else None,
                consumer if last is argument else None,
            )
            for source, last in ends
        )
        return Read(origin, tuple(pairs))

    def _between(self, source: Node, last: Node) -> tuple[Node, ...]:
        found, pending = set(), [last]
        while pending:
            if (node := pending.pop()) is not source and self._is_inserted(node):
                found.add(node)
                pending += node.all_input_nodes
        return tuple(sorted(found, key=self.bound.position.__getitem__))
