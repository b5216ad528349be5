"""Operators whose decomposition holds only for sizes like the example's.

The exporter records such an assumption as a runtime assertion, and then drops it. So
the ONNX model takes any size, and is wrong or raises.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from fxwidgets.bisection.reference import Execution, GraphReference, ReferenceValues
from fxwidgets.bisection.slice_runner import SliceRunner
from fxwidgets.checking.context import RunContext
from fxwidgets.compat.fx_nodes import node_origins, node_value
from fxwidgets.compat.symbols import Formula, formula_of
from fxwidgets.eager.graphs import BoundGraph, NodeError
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import uses
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.searches.backends import lowering_backend, onnx_culprit
from fxwidgets.targets.onnx.searches.ranks import ChangedRanks
from fxwidgets.targets.onnx.searches.reproducing import with_getitems
from fxwidgets.values.comparing import compare_nested


def broken_assumptions(
    captured: BoundGraph, lowered: BoundGraph, context: RunContext
) -> list[Culprit]:
    """The first operator whose lowered form is right on the example only."""
    example, *others = captured.input_sets
    if not others:
        return []
    try:
        reference = GraphReference(
            captured, context.tolerance, context.options.memory_budget
        )
    except NodeError as error:
        ranks = (ChangedRanks(captured, index) for index in others)
        return [*filter(None, (r.culprit_for(error.node, context) for r in ranks))][:1]
    comparison = _Comparison(reference, lowered, context)
    # A write in place, for one, is lowered to nodes that return other values.
    incomparable = set(comparison.departures(example))
    for index in others:
        nodes = (n for n in comparison.departures(index) if n not in incomparable)
        if (node := next(nodes, None)) and (found := comparison.culprit(node, index)):
            return [found]
    return []


@dataclass(frozen=True)
class _Comparison:
    """A lowered program, against the values of the program that it was lowered from."""

    reference: GraphReference
    lowered: BoundGraph
    context: RunContext

    def departures(self, index: int) -> Iterator[Node]:
        """The captured nodes whose lowered nodes give other values, or raise."""
        values, run = self.reference.values[index], Execution(self.lowered, index)
        last = {self._origin(node): node for node in self.lowered.nodes}
        for node in self.lowered.nodes:
            origin = self._origin(node)
            try:
                actual = run.step()[0].result
            except Exception:
                if origin is not None:
                    yield origin
                    return
                run.skip()  # It is what is left of an assertion, and may divide by 0.
                continue
            if origin in values.numeric | values.multi_output and last[origin] is node:
                ((_, call),) = values.calls([origin])
                is_item = origin in values.multi_output and torch.is_tensor(actual)
                results = call.result if is_item else [call.result]
                if not any(self._agree(result, actual) for result in results):
                    yield origin

    def culprit(self, node: Node, index: int) -> Culprit | None:
        """The culprit, unless the operator is lowered wrongly for these sizes too."""
        context, ranks = self.context, ChangedRanks(self.reference.bound, index)
        if found := ranks.culprit_for(node, context):
            return found
        backend = lowering_backend(context.target)
        runner = SliceRunner(self.reference, backend, context.tolerance)
        if runner.run_on(index, with_getitems([node])).failed:
            return None
        condition = self._broken_condition(node, self.reference.values[index])
        fault = (
            catalogue.BROKEN_LOWERING if condition else catalogue.LOWERED_FOR_EXAMPLE
        )
        return onnx_culprit(
            fault.format(uses=uses([node]), condition=condition, input_set=index),
            f"Its decomposition is right on the example and not on input set {index}. "
            "Decomposed for that input set's sizes, it is right there.",
            context,
            (),
            nodes=[node],
        )

    def _agree(self, expected: Any, actual: Any) -> bool:
        differences = compare_nested(
            "value", expected, actual, self.reference.tolerance
        )
        return all(difference.close for difference in differences)

    def _origin(self, node: Node) -> Node | None:
        origins = node_origins(node)
        return self.reference.bound.named.get(origins[-1]) if origins else None

    def _broken_condition(self, node: Node, values: ReferenceValues) -> str | None:
        """A recorded assertion that the node's first input, ``x``, breaks."""
        ((_, call),) = values.calls([node])
        read = next(iter(node.all_input_nodes), None)
        if read is None or not torch.is_tensor(traced := node_value(read)):
            return None
        formulas = (formula_of(size, settled=False) for size in traced.shape)
        axes = {
            formula.symbols[0]: axis
            for axis, formula in enumerate(formulas)
            if isinstance(formula, Formula) and formula.expression.is_Symbol
        }
        sizes = {symbol: call.arguments[read].shape[a] for symbol, a in axes.items()}
        for example in map(node_value, self.lowered.nodes):
            if isinstance(example, torch.SymBool):
                condition = formula_of(example, settled=False)  # type: ignore[arg-type]
                if isinstance(condition, Formula) and condition.value(sizes) == 0:
                    names = {symbol: f"x.shape[{a}]" for symbol, a in axes.items()}
                    return condition.text(names)
        return None
