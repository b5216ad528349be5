"""Exporting a culprit's nodes alone, to confirm the fault and write its reproducer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch.fx import Node

from fxwidgets.bisection.reference import ReferenceValues
from fxwidgets.bisection.reproducer import slice_reproducer
from fxwidgets.bisection.slice_runner import SliceResult, SliceRunner
from fxwidgets.bisection.slices import Slice, slice_of
from fxwidgets.bisection.units import is_getitem
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.target import Target
from fxwidgets.compat.fx_graphs import example_size
from fxwidgets.compat.fx_nodes import node_value
from fxwidgets.eager.graphs import BoundGraph, NodeError
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.searches.backends import onnx_backend
from fxwidgets.targets.onnx.searches.reference import LoweredReference
from fxwidgets.values.comparing import Tolerance
from fxwidgets.values.nested import mapped


def exported_alone(
    reference: LoweredReference,
    nodes: Sequence[Node],
    input_set: int,
    tolerance: Tolerance | None = None,
) -> tuple[SliceResult, Target]:
    """Export and run some nodes with static shapes; if that passes, with dynamic."""
    context = reference.context
    for dynamic in (False, True):
        backend = onnx_backend(context.target, dynamic=dynamic)
        runner = SliceRunner(reference, backend, tolerance or context.tolerance)
        result = runner.run_on(input_set, nodes)
        if result.failed or not _has_symbolic_input(nodes):
            break
    return result, backend


def with_getitems(nodes: Sequence[Node]) -> list[Node]:
    """These nodes and the ``getitem``s that take their results, in order."""
    multi_output = [n for n in nodes if isinstance(node_value(n), tuple | list)]
    users = [user for node in multi_output for user in node.users]
    return sorted({*nodes, *(u for u in users if is_getitem(u, multi_output))})


@dataclass
class FailureScripts:
    """Writes the scripts for operators that cannot be exported or loaded."""

    bound: BoundGraph
    context: RunContext

    def with_script(self, culprit: Culprit, nodes: Sequence[Node]) -> Culprit:
        piece = self._slice(with_getitems(nodes))
        backend = onnx_backend(self.context.target, dynamic=_has_symbolic_input(nodes))
        headline = f"This {culprit.reason}."
        script = slice_reproducer(piece, backend, headline, needs_values=False)
        return replace(culprit, script=script)

    @cached_property
    def _values(self) -> ReferenceValues | None:
        if not self.context.has_data:
            return None
        first = next(iter(self.bound.input_sets))
        budget = self.context.options.memory_budget
        try:
            return ReferenceValues(self.bound, first, budget)
        except NodeError:
            return None

    def _slice(self, nodes: list[Node]) -> Slice:
        if nodes[0] in self.bound.position and self._values is not None:
            return slice_of(nodes, self._values)
        # With no data, or inside a subgraph, the tracer's examples give the types.
        inside = set(nodes)
        reads = (r for node in nodes for r in node.all_input_nodes if r not in inside)
        weights = {n: v for n, v in self.bound.constants.items() if n.op == "get_attr"}
        given = {n: weights[n] if n in weights else _example(n) for n in reads}
        leaving = (n for n in nodes if not n.users or not inside.issuperset(n.users))
        results = {node: _example(node) for node in leaving}
        return Slice(self.bound, tuple(nodes), given, results)


def _example(node: Node) -> Any:
    def concrete(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return example_size(leaf)
        shape = [example_size(size) for size in leaf.shape]
        return torch.empty(shape, dtype=leaf.dtype, device="meta")

    return mapped(concrete, node_value(node))


def _has_symbolic_input(nodes: Sequence[Node]) -> bool:
    examples = [node_value(read) for node in nodes for read in node.all_input_nodes]
    tensors = [example for example in examples if isinstance(example, torch.Tensor)]
    return any(isinstance(size, torch.SymInt) for t in tensors for size in t.shape)
