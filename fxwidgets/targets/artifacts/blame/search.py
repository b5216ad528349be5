"""Finding the values that a file computes wrongly from right inputs.

The file runs with each paired value replaced by eager's, so one run shows every
module's own error. Further runs rule out wrong pairs, and confirm that nothing is left.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import torch

from fxwidgets.blame.module_search import ModuleSearch
from fxwidgets.checking.agreement import CallPair, compare_calls
from fxwidgets.checking.calling import call_eagerly
from fxwidgets.records.differences import Difference
from fxwidgets.records.modules import is_within
from fxwidgets.records.notation import counted
from fxwidgets.targets.artifacts.blame.eager_values import EagerValues
from fxwidgets.targets.artifacts.blame.pairing import ModuleBoundaries, paired
from fxwidgets.targets.artifacts.graph import FileGraph
from fxwidgets.targets.artifacts.outputs import widened
from fxwidgets.targets.artifacts.program import ArtifactProgram
from fxwidgets.values.comparing import compare, defaults_for, severity
from fxwidgets.values.magnitudes import typical_magnitude
from fxwidgets.values.results import CallResult

# The eager run's copies, and the file's values from two runs.
_LIVE_COPIES = 3


class ValueSearch:
    """Runs a file and the model on the input set at ``index``, and pairs their values.

    Attributes:
        pairs: The eager tensor for each of the file's values that has one.
        own: Each pair's difference when all the pairs before it have eager's values.
        recurs: Whether the outputs differ when the graph runs here, too.

    Raises:
        OverBudgetError: If the values do not fit in ``memory_budget``.
    """

    def __init__(
        self,
        search: ModuleSearch,
        program: ArtifactProgram,
        graph: FileGraph,
        boundaries: ModuleBoundaries,
        index: int,
    ) -> None:
        self.graph, self.boundaries, self.index = graph, boundaries, index
        self._search, self._program = search, program
        self.is_quantized = program.artifact.is_quantized
        context = search.context
        self._given = search.request.eager_input_sets[index]
        self._tolerance = context.tolerance.through([program.precision])
        self.inputs = program.binding.feed(self._given)
        self.eager = self.run_eagerly()
        values = self.run([*boundaries.values, *graph.results], ())
        self.pairs = paired(
            boundaries, self.eager.passed, values, lambda t, v: self.agrees(t.value, v)
        )
        self._dtypes = {name: values[name].dtype for name in self.pairs}
        self.recurs = not all(d.close for d in self._output_differences(values))
        for name, difference in self._differences(values).items():
            for path in self.pairs[name].returned_by:
                known = search.errors.get(path, difference)
                search.errors[path] = max(known, difference, key=severity)
        self.own: dict[str, Difference] = {}

    def wrong_values(self) -> tuple[list[str], bool]:
        """Those at fault, and whether the outputs agree once they are replaced."""
        self.own = self._compare_pairs(self.pairs, "at every module's boundary")
        suspects = [name for name, found in self.own.items() if not found.close]
        if not suspects:
            return [], False
        # Eager's tensor spoils what follows a value that does not stand for it.
        others = self.pairs.keys() - {*suspects}
        again = self._compare_pairs(others, "only where its own agreed")
        wrong = [name for name in suspects if not again[name].close]
        spoiling = {
            read for name in again if not again[name].close for read in self.cuts(name)
        }
        followed = {read for name in self.pairs for read in self.cuts(name)}
        harmless = followed - spoiling - {*self.graph.results}
        fewest = [name for name in wrong if name not in harmless]
        for names in dict.fromkeys([(*fewest,), (*wrong,)]):
            if names and self._is_mended_by(names):
                return [*names], True
        return fewest, False

    def cuts(self, name: str) -> list[str]:
        """The paired values that one is computed from."""
        nodes = self.graph.leading_to(name, self.pairs)
        return [*dict.fromkeys(r for n in nodes for r in n.reads if r in self.pairs)]

    def bypasses(self, name: str, earlier: str) -> bool:
        """Whether a value is computed from inside the module that gives another.

        An optimiser may have it read a form of that result which is not replaced.
        """
        maker, within = self.pairs[earlier].maker, self.boundaries.within
        own, theirs = (
            self.graph.leading_to(each, self.pairs) for each in (name, earlier)
        )
        is_outside = not is_within(self.pairs[name].maker, maker)
        return is_outside and any(maker in within[node] for node in {*own} & {*theirs})

    def fed(self, names: Collection[str]) -> dict[str, torch.Tensor]:
        """Eager's tensors for these values, as the file would have them."""
        return {name: self.pairs[name].value.to(self._dtypes[name]) for name in names}

    def run(self, wanted: Collection[str], fed: Collection[str]) -> dict[str, Any]:
        """The file's ``wanted`` values, with eager's in place of the ``fed`` ones."""
        try:
            return self.graph.run(self.inputs, wanted, self.fed(fed))
        finally:
            self._program.reset()

    def run_eagerly(self, wanted: Collection[str] = ()) -> EagerValues:
        context = self._search.context
        budget = context.options.memory_budget // _LIVE_COPIES
        return EagerValues(context.runner, self._given, budget, wanted)

    def agrees(self, expected: torch.Tensor, actual: torch.Tensor) -> bool:
        return self._compare("", expected, actual).close

    def _compare(self, name: str, expected: torch.Tensor, actual: Any) -> Difference:
        """Values between modules can be far above 1, and their rounding with them."""
        tolerance = self._tolerance
        if expected.is_floating_point():
            atol = max(map(defaults_for, (expected.dtype, tolerance.precision)))[0]
            tolerance = replace(tolerance, rounding=atol * typical_magnitude(expected))
        return compare(name, expected, widened(actual, expected), tolerance, self.index)

    def _differences(self, values: Mapping[str, Any]) -> dict[str, Difference]:
        return {
            name: self._compare(tensor.label, tensor.value, values[name])
            for name, tensor in self.pairs.items()
        }

    def _compare_pairs(self, fed: Collection[str], where: str) -> dict[str, Difference]:
        found = self._differences(self.run(self.pairs, fed))
        self._search.show_run(
            f"the file with eager's values {where}", [*found.values()]
        )
        return found

    def _is_mended_by(self, names: Collection[str]) -> bool:
        values = self.run(self.graph.results, names) | self.fed(names)
        differences = self._output_differences(values)
        replaced = counted(len(names), "wrong value")
        self._search.show_run(
            f"the file with eager's in place of {replaced}", differences
        )
        return all(difference.close for difference in differences)

    def _output_differences(self, values: Mapping[str, Any]) -> list[Difference]:
        context, request = self._search.context, self._search.request
        with context.runner.fresh():
            eager = call_eagerly(context, request, self._given)
        outputs = [values[name] for name in self.graph.results]
        pair = CallPair(
            self.index, self._given, eager, CallResult(outputs, eager.arguments)
        )
        return compare_calls(context, request, self._program, pair)[0]
