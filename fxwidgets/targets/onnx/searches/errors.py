"""Each node's own and inherited error in ONNX, from runs that fetch every value."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from torch.fx import Node

from fxwidgets.bisection.node_search import describe_nodes
from fxwidgets.bisection.rounding import slice_tolerance
from fxwidgets.bisection.search import Search, halve, ranges_of
from fxwidgets.bisection.slices import slice_of
from fxwidgets.bisection.units import is_getitem
from fxwidgets.eager.graphs import Feed
from fxwidgets.records.bisections import with_errors
from fxwidgets.records.differences import Difference
from fxwidgets.targets.onnx.searches.alignment import Alignment
from fxwidgets.targets.onnx.searches.reference import LoweredReference
from fxwidgets.targets.onnx.searches.submodels import Submodel
from fxwidgets.targets.onnx.session import RunModel, onnx_session, result_or_error
from fxwidgets.values.comparing import Tolerance, compare, worst

# A window's values are held as expected and as fetched, and to tell rounding from error
# once more in their own dtype and in float64.
_COPIES = 5


class NodeErrors:
    """Measures the nodes of one model, and records each run as a step.

    Attributes:
        own: Each node's differences by input set, when fed the reference's inputs.
        inherited: The same when fed the outputs of the ONNX nodes before it.
        crashes: The nodes on which onnxruntime raises though fed the reference's
            inputs, with the input set and the exception.
    """

    def __init__(
        self, aligned: Alignment, reference: LoweredReference, search: Search
    ) -> None:
        self.aligned, self.reference, self.search = aligned, reference, search
        self.own: dict[Node, list[Difference]] = defaultdict(list)
        self.inherited: dict[Node, list[Difference]] = defaultdict(list)
        self.crashes: dict[Node, tuple[int, Exception]] = {}

    def measure(self) -> None:
        for window in self._windows():
            self._check(window, alone=False)
            if self._check(window, alone=True):
                self._find_crashes(window)
        bound, items = self.aligned.bound, []
        for node, item in zip(bound.nodes, bound.items(), strict=True):
            own, inherited = (
                worst(d.get(node, ())) for d in (self.own, self.inherited)
            )
            items.append(with_errors(item, own=own, inherited=inherited))
        self.search.update(items=tuple(items))

    def alone(self, nodes: Sequence[Node], input_set: int) -> Feed:
        """What ONNX gives for these nodes when they are fed the reference's inputs."""
        part = self.aligned.part(nodes, alone=True)
        with onnx_session(part.model, optimise=False) as run:
            return dict(zip(nodes, self._run(run, part, input_set), strict=True))

    def _windows(self) -> Iterator[list[Node]]:
        """The aligned nodes, as many at a time as the memory budget allows."""
        every = self.reference.values.values()
        window: list[Node] = []
        size = 0
        for node in self.aligned.values:
            if any(node in v.unrepeatable or node not in v.numeric for v in every):
                continue
            more = _COPIES * max(found.sizes[node] for found in every)
            if window and size + more > self.reference.context.options.memory_budget:
                yield window
                window, size = [], 0
            window.append(node)
            size += more
        if window:
            yield window

    def _check(self, nodes: list[Node], *, alone: bool) -> tuple[int, Exception] | None:
        """Fetch and compare these nodes' values. It returns the crash, if any."""
        position = self.aligned.bound.position
        ranges = ranges_of(position[node] for node in nodes)
        fed = "each fed the reference's inputs" if alone else "as the model runs them"
        part = self.aligned.part(nodes, alone=alone)
        index = next(iter(self.reference.values))
        what = f"{describe_nodes(nodes)}, {fed}, input set"

        def compare_all() -> None:
            nonlocal index
            with onnx_session(part.model, optimise=False) as run:
                for index in self.reference.values:
                    results = self._run(run, part, index)
                    differences = self._compare(nodes, results, index, alone=alone)
                    self.search.record(ranges, f"{what} {index}", differences)

        if (error := result_or_error(compare_all)) is None:
            return None
        self.search.record(ranges, f"{what} {index}", error)
        return index, error

    def _find_crashes(self, nodes: list[Node]) -> None:
        def crashes(span: tuple[int, int]) -> bool:
            return self._check(nodes[span[0] : span[1]], alone=True) is not None

        for start, stop in halve((0, len(nodes)), crashes):
            if stop - start == 1 and (crash := self._check([nodes[start]], alone=True)):
                self.crashes[nodes[start]] = crash

    def _run(self, run: RunModel, part: Submodel, index: int) -> list[Any]:
        known = self.aligned.feed(index)
        fed = {self.aligned.nodes[v]: v for v in part.inputs.values() if v not in known}
        for node, call in self.reference.values[index].calls(sorted(fed)):
            known[fed[node]] = call.result
        return run(part.feed(known))

    def _compare(
        self, nodes: list[Node], results: list[Any], index: int, *, alone: bool
    ) -> list[Difference]:
        values = self.reference.values[index]
        differences, together = [], self._inherited(nodes, index)
        for (node, call), actual in zip(values.calls(nodes), results, strict=True):
            tolerance = self._own(node, index) if alone else together
            difference = compare(node.name, call.result, actual, tolerance, index)
            (self.own if alone else self.inherited)[node].append(difference)
            differences.append(difference)
        return differences

    def _own(self, node: Node, index: int) -> Tolerance:
        """The tolerance of a node alone. Its slice is made only if the node fails."""
        values = self.reference.values[index]
        local = self.reference.context.tolerance.through(values.dtypes[node])

        def refine(_: str) -> Tolerance:
            is_item = is_getitem(node, self.reference.multi_output)
            nodes = [node.all_input_nodes[0], node] if is_item else [node]
            return slice_tolerance(local, slice_of(nodes, values))

        return replace(local, refine=refine)

    def _inherited(self, nodes: list[Node], index: int) -> Tolerance:
        """The tolerance of nodes that run together, so that their rounding adds up."""
        values, tolerance = self.reference.values[index], self.reference.tolerance
        refined = cache(
            lambda: slice_tolerance(tolerance, slice_of(nodes, values, set(nodes)))
        )
        return replace(tolerance, refine=lambda _: refined())
