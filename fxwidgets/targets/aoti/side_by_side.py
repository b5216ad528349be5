"""Running every operator of a graph alone, at the cost of one compile.

The operators go into one package, where none reads another's result. Calls that differ
only in their values share a place there, so repeated layers add nothing to the compile.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.fx import Graph, GraphModule, Node

from fxwidgets.bisection.slices import Slice, same_data
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Target
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied, tensors_in


class SliceCall(NamedTuple):
    """A slice as a module that takes its weights too, and has none of its names."""

    piece: Slice
    module: GraphModule
    arguments: list[Any]

    @staticmethod
    def of(piece: Slice) -> "SliceCall":
        graph, root = Graph(), nn.Module()
        made: dict[Node, Any] = dict(piece.given)
        arguments: list[Any] = []
        for index, node in enumerate([*piece.inputs, *piece.constants]):
            if isinstance(value := piece.given[node], nn.Module):  # A subgraph.
                root.add_module(f"subgraph_{index}", value)
                made[node] = graph.get_attr(f"subgraph_{index}")
            else:
                made[node] = graph.placeholder(f"input_{index}")
                arguments.append(value)
        for node in piece.nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), made.__getitem__)
            made[node] = graph.create_node(node.op, node.target, args, kwargs)
        graph.output(tuple(made[node] for node in (*piece.results, *piece.written)))
        return SliceCall(piece, GraphModule(root, graph), arguments)

    @property
    def signature(self) -> Hashable:
        """Equal for calls that compile to the same code."""
        code = (each.code for each in self.module.modules())
        tensors = tensors_in(self.arguments)
        return *code, *((t.shape, t.stride(), t.dtype) for t in tensors)


def by_signature(pieces: Iterable[Slice]) -> list[list[SliceCall]]:
    groups: dict[Hashable, list[SliceCall]] = {}
    for call in map(SliceCall.of, pieces):
        groups.setdefault(call.signature, []).append(call)
    return [*groups.values()]


class SideBySide(Target):
    """``target``, which has already compiled and run these slices.

    Raises:
        Exception: Whatever ``target`` raises on them.
    """

    def __init__(self, target: Target, pieces: Iterable[Slice]) -> None:
        self.name, self.title, self.options = target.name, target.title, target.options
        self._target = target
        self._results: dict[str, tuple[Slice, Any]] = {}
        groups = by_signature(pieces)
        module = _Together([group[0].module for group in groups]).eval()
        example = InputSet(_flat_arguments([group[0] for group in groups]), {})
        program = target.export(ExportRequest.static(module, example))
        with program.load() as run:
            for turn in range(max(map(len, groups))):
                calls = [group[turn % len(group)] for group in groups]
                results = run(*_flat_arguments(calls))
                for call, result in zip(calls, results, strict=True):
                    self._results[call.piece.module().code] = call.piece, result

    def export(self, request: ExportRequest) -> Program:
        return self._target.export(request)

    def compile(self, graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        piece, result = self._results.get(graph.code, (None, None))
        if piece is None or not same_data(piece.arguments(), inputs):
            return self._target.compile(graph, inputs)
        return lambda *_: result

    @property
    def backend_title(self) -> str:
        return self._target.backend_title

    def advice(self, fault: Fault, node: Node | None) -> str | None:
        return self._target.advice(fault, node)

    def script(self, script: Script) -> str:
        return self._target.script(script)


class _Together(nn.Module):
    def __init__(self, parts: Sequence[GraphModule]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)
        self._counts = [len(p.graph.find_nodes(op="placeholder")) for p in parts]

    def forward(self, *arguments: Any) -> list[Any]:
        given = iter(arguments)
        pairs = zip(self.parts, self._counts, strict=True)
        return [part(*islice(given, count)) for part, count in pairs]


def _flat_arguments(calls: Sequence[SliceCall]) -> tuple[Any, ...]:
    return tuple(copied(value) for call in calls for value in call.arguments)
