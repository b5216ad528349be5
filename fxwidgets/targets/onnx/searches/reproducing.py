"""Exporting guilty nodes alone: the last confirmation, and the reproducer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch.fx import Node

from fxwidgets.bisection.compiled import narrowed
from fxwidgets.bisection.reference import ReferenceValues
from fxwidgets.bisection.reproducer import slice_reproducer
from fxwidgets.bisection.search import Search, ranges_of
from fxwidgets.bisection.slice_runner import SliceResult, SliceRunner
from fxwidgets.bisection.slices import Slice, cut
from fxwidgets.bisection.units import is_getitem
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.target import Target
from fxwidgets.compat.fx_graphs import example_size
from fxwidgets.compat.fx_nodes import node_value
from fxwidgets.eager.graphs import BoundGraph, NodeError
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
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
    """Export and run some nodes with fixed sizes; if that passes, with symbolic."""
    context = reference.context
    for dynamic in (False, True):
        backend = onnx_backend(context.target, dynamic=dynamic)
        runner = SliceRunner(
            reference.bound,
            reference.values,
            backend.compile,
            tolerance or context.tolerance,
        )
        result = runner.run_on(input_set, nodes)
        if result.failed or not any(map(_has_symbolic_input, nodes)):
            break
    return result, backend


def with_getitems(nodes: Sequence[Node]) -> list[Node]:
    """These nodes and the ``getitem``s that take their results, in order."""
    multi_output = [
        node for node in nodes if isinstance(node_value(node), tuple | list)
    ]
    picks = [
        user
        for node in multi_output
        for user in node.users
        if is_getitem(user, multi_output)
    ]
    return sorted({*nodes, *picks})


@dataclass
class Confirmations:
    """Exports wrong operators alone, once each: their other uses are alike."""

    reference: LoweredReference
    search: Search
    _known: dict[object, tuple[Target, bool]] = field(default_factory=dict)

    def confirmed(self, culprit: Culprit, nodes: list[Node], input_set: int) -> Culprit:
        """The culprit with its reproducer, or the node within it that fails alone."""
        bound, context = self.reference.bound, self.reference.context
        limits = _exceeded(culprit.difference) if culprit.difference else None
        is_block = any(read.op == "get_attr" for read in nodes[0].all_input_nodes)
        key = nodes[0] if is_block else tuple(node.target for node in nodes)
        if key not in self._known:
            tolerance = Tolerance(*limits) if limits else context.tolerance
            result, backend = exported_alone(
                self.reference, nodes, input_set, tolerance
            )
            self.search.record(
                ranges_of(bound.position[node] for node in nodes),
                f"node {culprit.node}, exported alone",
                result.error or result.differences,
                code=result.piece.code(),
            )
            self._known[key] = backend, result.failed
            if result.failed and is_block:
                culprit = narrowed(culprit, result, backend, context)
        if culprit.script:
            return culprit
        backend, shows = self._known[key]
        headline = f"This {culprit.reason}."
        evidence = f"Exported alone, `{culprit.op}` fails too."
        if not shows:
            evidence = "It showed only inside the whole model, not when exported alone."
            headline += f" {evidence}"
        piece = cut(bound, nodes, self.reference.values[input_set])
        script = slice_reproducer(piece, backend, headline, tolerance=limits)
        return replace(
            culprit, script=script, evidence=f"{culprit.evidence} {evidence}"
        )


@dataclass
class FailureScripts:
    """Writes the scripts for operators that cannot be exported or loaded."""

    bound: BoundGraph
    context: RunContext

    def with_script(self, culprit: Culprit, nodes: Sequence[Node]) -> Culprit:
        piece = self._slice(with_getitems(nodes))
        backend = onnx_backend(
            self.context.target, dynamic=any(map(_has_symbolic_input, nodes))
        )
        script = slice_reproducer(
            piece, backend, f"This {culprit.reason}.", needs_values=False
        )
        return replace(culprit, script=script)

    @cached_property
    def _values(self) -> ReferenceValues | None:
        if not self.context.has_data:
            return None
        first = next(iter(self.bound.input_sets))
        try:
            return ReferenceValues(
                self.bound, first, self.context.options.memory_budget
            )
        except NodeError:
            return None

    def _slice(self, nodes: list[Node]) -> Slice:
        if nodes[0] in self.bound.position and self._values is not None:
            return cut(self.bound, nodes, self._values)
        # With no data, or inside a subgraph, the tracer's examples give the types.
        constants = self.bound.constants
        given = {
            read: constants[read]
            if read.op == "get_attr" and read in constants
            else _example(read)
            for node in nodes
            for read in node.all_input_nodes
            if read not in nodes
        }
        results = {
            node: _example(node)
            for node in nodes
            if not node.users or not set(node.users) <= set(nodes)
        }
        return Slice(self.bound, tuple(nodes), given, results)


def _exceeded(difference: Difference) -> tuple[float, float]:
    """An (atol, rtol) that the difference exceeds, even if it is within its own."""
    if not difference.close:
        return difference.atol, difference.rtol
    return 0.0, 10.0 ** math.floor(math.log10(min(difference.relative, 1.0) / 2))


def _example(node: Node) -> Any:
    def concrete(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return example_size(leaf)
        shape = [example_size(size) for size in leaf.shape]
        return torch.empty(shape, dtype=leaf.dtype, device="meta")

    return mapped(concrete, node_value(node))


def _has_symbolic_input(node: Node) -> bool:
    examples = [node_value(read) for read in node.all_input_nodes]
    tensors = [example for example in examples if isinstance(example, torch.Tensor)]
    return any(isinstance(size, torch.SymInt) for t in tensors for size in t.shape)
