"""Each module's own and inherited noise in a converted graph.

The float graph runs beside one quantised run for each depth of the module tree. In the
run for a depth, each module at that depth starts from the float run's values. So the
run for the root gives the inherited noise, and the others each module's own.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import nn
from torch.fx import Node

from fxwidgets.compat.fx_nodes import module_calls
from fxwidgets.eager import interrupts
from fxwidgets.eager.graphs import Feed
from fxwidgets.precision.bypass import GraphRun
from fxwidgets.precision.pairs import ConvertedGraph, Read
from fxwidgets.records.noise import Noise
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied
from fxwidgets.values.sqnr import sqnr


@torch.no_grad()
def module_noise(graph: ConvertedGraph, input_set: InputSet) -> dict[str, Noise]:
    """By path, for the worst of a module's calls and of its float outputs."""
    return _Measurement(graph, input_set).run()


class _Measurement:
    def __init__(self, graph: ConvertedGraph, input_set: InputSet) -> None:
        self._graph = graph
        self._exact = GraphRun.of(graph, input_set, graph.layers)
        self._calls = {node: module_calls(node) for node in graph.nodes}
        self._runs: dict[int, Feed] = defaultdict(dict)
        self._own: dict[str, float] = {}
        self._inherited: dict[str, float] = {}
        self._readers: dict[Node, set[Node]] = defaultdict(set)
        for reader, reads in graph.reads.items():
            for read in reads.values():
                self._readers[read.origin].add(reader)

    def run(self) -> dict[str, Noise]:
        graph = self._graph
        for node in graph.nodes:
            interrupts.stop_if_asked()
            # These go first, since the float run may write to what they read.
            noisy = [self._call(node, depth) for depth in range(len(self._calls[node]))]
            self._measure(node, self._exact.step(), noisy)
            for origin in (node, *(r.origin for r in graph.reads[node].values())):
                if graph.last_reader.get(origin, node) is node:
                    for values in self._runs.values():
                        values.pop(origin, None)
        return {
            path: Noise(own=own, inherited=self._inherited[path])
            for path, own in self._own.items()
        }

    def _is_same_call(self, node: Node, other: Node, depth: int) -> bool:
        calls = self._calls.get(other, [])
        return depth < len(calls) and calls[depth] == self._calls[node][depth]

    def _call(self, node: Node, depth: int) -> Any:
        reads = self._graph.reads[node].items()
        arguments = {each: self._read(node, read, depth) for each, read in reads}
        value = self._runs[depth][node] = self._graph.bound.call(node, arguments)
        return value

    def _read(self, node: Node, read: Read, depth: int) -> Any:
        graph = self._graph
        if self._is_same_call(node, read.origin, depth):
            value, pairs = self._runs[depth][read.origin], [*read.pairs]
        else:
            value = self._exact.value(read.origin)
            pairs = [p for p in read.pairs if depth == 0 or p.consumer is not None]
            if graph.writes_in_place and not (pairs or isinstance(value, nn.Module)):
                value = copied(value)
        for pair in pairs:
            value = graph.rounded(pair, value)
        return value

    def _measure(self, node: Node, exact: Any, noisy: list[Any]) -> None:
        if not (isinstance(exact, torch.Tensor) and exact.is_floating_point()):
            return
        pair, ratios = self._graph.output_pairs.get(node), dict[int, float]()

        def ratio(depth: int) -> float:
            if depth not in ratios:
                value = (
                    self._graph.rounded(pair, noisy[depth]) if pair else noisy[depth]
                )
                fits = value.shape == exact.shape  # Noise can change what a mask keeps.
                ratios[depth] = sqnr(exact, value) if fits else -torch.inf
            return ratios[depth]

        for depth, (_, path) in enumerate(self._calls[node]):
            if not all(self._is_same_call(node, r, depth) for r in self._readers[node]):
                for found, value in (
                    (self._own, ratio(depth)),
                    (self._inherited, ratio(0)),
                ):
                    found[path] = min(value, found.get(path, value))
