"""The lowered program's values, the reference for every version of an ONNX model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import onnx_ir as ir

from fxwidgets.bisection.reference import GraphReference
from fxwidgets.bisection.rounding import exact_results, is_rounding, slice_tolerance
from fxwidgets.bisection.slices import Slice, slice_of
from fxwidgets.checking.context import RunContext
from fxwidgets.eager.graphs import BoundGraph
from fxwidgets.records.differences import Difference
from fxwidgets.targets.onnx.searches.alignment import Alignment
from fxwidgets.targets.onnx.session import result_or_error
from fxwidgets.values.comparing import Named, Tolerance, compare_nested, numbers_in

# A model's outputs on each input set.
Outputs = Sequence[Sequence[Any]]


class LoweredReference(GraphReference):
    """The reference values of a lowered program, and comparisons of its outputs."""

    def __init__(self, bound: BoundGraph, context: RunContext) -> None:
        super().__init__(bound, context.tolerance, context.options.memory_budget)
        self.context = context
        self.outputs: Outputs = [values.outputs for values in self.values.values()]
        self._tolerances: dict[int, Tolerance] = {}

    def run(self, model: ir.Model | None, *, optimise: bool = False) -> Outputs | None:
        """A model's outputs; ``None`` if onnxruntime cannot load or run it."""
        if model is None:
            return None
        outcome = result_or_error(Alignment(self.bound, model).outputs, optimise)
        return None if isinstance(outcome, Exception) else outcome

    def differences(self, expected: Outputs, actual: Outputs) -> list[Difference]:
        return [
            difference
            for index, a, b in zip(self.values, expected, actual, strict=True)
            for difference in self.differences_on(index, a, b)
        ]

    def differences_on(
        self, index: int, expected: Sequence[Any], actual: Sequence[Any]
    ) -> list[Difference]:
        """The differences on one input set, with the tolerances of the verdict."""
        if index not in self._tolerances:
            piece = slice_of(self.bound.nodes, self.values[index])

            def named(results: Sequence[Any]) -> Named:
                return numbers_in(self._as_outputs(index, piece, results), "output")

            self._tolerances[index] = slice_tolerance(self.tolerance, piece, named)
        return compare_nested(
            "output", expected, actual, self._tolerances[index], index
        )

    def mismatch(self, expected: Outputs | None, actual: Outputs | None) -> bool:
        """Whether two sets of outputs are known to be out of tolerance."""
        is_random = any(values.is_random for values in self.values.values())
        if expected is None or actual is None or is_random:
            return False
        return not all(d.close for d in self.differences(expected, actual))

    def differ(self, expected: Outputs | None, actual: Outputs | None) -> bool:
        """Whether two sets of outputs mismatch by more than rounding explains."""
        if expected is None or actual is None or not self.mismatch(expected, actual):
            return False
        sides = zip(expected, actual, self._exact, self.outputs, strict=True)
        return not all(is_rounding(a, b, exact, eager=e) for a, b, exact, e in sides)

    @cached_property
    def _exact(self) -> list[list[Any]]:
        found = []
        for index, values in self.values.items():
            piece = slice_of(self.bound.nodes, values)
            found.append(self._as_outputs(index, piece, exact_results(piece) or ()))
        return found

    def _as_outputs(
        self, index: int, whole: Slice, results: Sequence[Any]
    ) -> list[Any]:
        """The results of a slice of every node, in the order of the model's outputs."""
        by_node = dict(zip(whole.results, results, strict=False))
        pairs = zip(self.bound.results, self.values[index].outputs, strict=True)
        return [by_node.get(node, output) for node, output in pairs]
