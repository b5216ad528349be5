"""Running a converted graph with the pairs of some layers bypassed."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import nn
from torch.fx import Node, map_arg

from fxwidgets.eager import interrupts
from fxwidgets.eager.graphs import Feed
from fxwidgets.precision.pairs import ConvertedGraph, Read
from fxwidgets.values.comparing import Named
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied_together
from fxwidgets.values.results import named_outputs, written_name

_Key = TypeVar("_Key")


@dataclass
class GraphRun:
    """A run that has reached ``graph.nodes[position]``.

    Attributes:
        in_float: The layers whose pairs it bypasses.
        values: Those that are still to be read, and the inputs. It shares the weights.
    """

    graph: ConvertedGraph
    in_float: Collection[str]
    values: Feed
    position: int = 0

    @staticmethod
    def of(
        graph: ConvertedGraph, input_set: InputSet, in_float: Collection[str]
    ) -> "GraphRun":
        values = graph.bound.bind(input_set)
        if graph.writes_in_place:
            constants = graph.bound.constants.items()
            values |= {n: value for n, value in constants if _may_be_state(value)}
        return GraphRun(graph, in_float, values).branch(in_float)

    def branch(self, in_float: Collection[str]) -> "GraphRun":
        """A run that goes on from here with other layers in float."""
        values = [*self.values.values()]
        if self.graph.writes_in_place:
            values = copied_together(values)
        own = dict(zip(self.values, values, strict=True))
        return GraphRun(self.graph, in_float, own, self.position)

    def value(self, node: Node) -> Any:
        constants = self.graph.bound.constants
        return self.values[node] if node in self.values else constants[node]

    def read(self, read: Read) -> Any:
        value = self.value(read.origin)
        for pair in read.pairs:
            if pair.is_kept(self.in_float):
                value = self.graph.rounded(pair, value)
        return value

    def step(self) -> Any:
        """Run the next node, and return its value."""
        graph, node = self.graph, self.graph.nodes[self.position]
        reads = graph.reads[node]
        arguments = {each: self.read(read) for each, read in reads.items()}
        self.values[node] = value = graph.bound.call(node, arguments)
        self.position += 1
        for origin in (node, *(read.origin for read in reads.values())):
            is_last = graph.last_reader.get(origin, node) is node
            if is_last and origin.op != "placeholder":
                self.values.pop(origin, None)
        return value

    @torch.no_grad()
    def advance(self, stop: int, before: Callable[[Node], None] | None = None) -> None:
        """Run up to that position. ``before`` sees each node before it runs."""
        interrupts.stop_if_asked()
        while self.position < stop:
            if before:
                before(self.graph.nodes[self.position])
            self.step()

    @torch.no_grad()
    def finish(self) -> Named:
        """Run the rest. The results are the outputs, and inputs that may be written."""
        graph = self.graph
        self.advance(len(graph.nodes))
        reads = graph.reads[graph.output]
        flat = map_arg(graph.output.args[0], lambda node: self.read(reads[node]))
        results = named_outputs(graph.bound.module.graph.process_outputs(flat))
        inputs = (n for n in self.values if n.op == "placeholder")
        return results + [
            (written_name(node.name), self.values[node])
            for node in (inputs if graph.writes_in_place else ())
            if isinstance(self.values[node], torch.Tensor)
        ]


def variations(
    base: GraphRun, in_float: Mapping[_Key, frozenset[str]]
) -> Iterator[tuple[_Key, Named]]:
    """The results with each of these sets in float, in place of the base's.

    Each begins where it first differs from the base, which halves the work.
    """
    graph = base.graph
    position = {node: index for index, node in enumerate(graph.nodes)}
    first = {
        layer: min(position.get(node, 0) for node in nodes)
        for layer, nodes in graph.layers.items()
    }
    starts = {
        key: min(map(first.__getitem__, layers ^ {*base.in_float}), default=0)
        for key, layers in in_float.items()
    }
    for key in sorted(starts, key=starts.__getitem__):
        base.advance(starts[key])
        yield key, base.branch(in_float[key]).finish()


def _may_be_state(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not isinstance(value, nn.Parameter)
