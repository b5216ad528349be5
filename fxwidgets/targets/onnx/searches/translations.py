"""The nodes whose ONNX translation gives different results that affect the outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import onnx_ir as ir
from torch.fx import Node

from fxwidgets.bisection.compiled import narrowed
from fxwidgets.bisection.node_search import describe_nodes, unrepeatable_notes
from fxwidgets.bisection.reference import outputs_with
from fxwidgets.bisection.reproducer import slice_reproducer
from fxwidgets.bisection.rounding import exact_results, is_rounding
from fxwidgets.bisection.search import Search, StepOutcome, ranges_of
from fxwidgets.bisection.slice_runner import as_kind_of
from fxwidgets.bisection.slices import Slice, slice_of
from fxwidgets.bisection.ties import may_tie, tie_fault
from fxwidgets.bisection.units import is_getitem
from fxwidgets.checking.target import Target
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import uses, with_error
from fxwidgets.records.bisections import Bisection
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.targets.onnx.searches.alignment import Alignment
from fxwidgets.targets.onnx.searches.backends import onnx_culprit
from fxwidgets.targets.onnx.searches.errors import NodeErrors
from fxwidgets.targets.onnx.searches.ranks import ChangedRanks
from fxwidgets.targets.onnx.searches.reference import LoweredReference
from fxwidgets.targets.onnx.searches.reproducing import exported_alone, with_getitems
from fxwidgets.targets.onnx.session import ort_message
from fxwidgets.values.comparing import Tolerance, worst

# An error within tolerance is investigated only above this relative size, which is a
# few dozen ULPs of a float32.
_MIN_ERROR = 4e-6
# The share of the tolerance by which an error must move an output to count as a cause.
_NOTICEABLE = 0.01
_SUBSTANTIAL = 0.25


@dataclass(frozen=True)
class Suspect:
    """An operator whose ONNX values differ even when fed the reference's inputs.

    Attributes:
        values: The node itself, or the ``getitem``s that take its results.
        difference: On one input set. ``None`` if onnxruntime raised.
    """

    node: Node
    values: tuple[Node, ...]
    input_set: int
    difference: Difference | None = None
    error: Exception | None = None

    @property
    def fails(self) -> bool:
        """Whether it raised, or is out of tolerance all by itself."""
        return self.difference is None or not self.difference.close


class TranslationSearch:
    """Compares every value of one ONNX model with its FX node's.

    Attributes:
        only_rounding: False once a real error was ignored for not reaching an output.
    """

    def __init__(
        self,
        model: ir.Model,
        reference: LoweredReference,
        title: str = "FX nodes against their ONNX values",
    ) -> None:
        self._reference, self._context = reference, reference.context
        self._bound, self._values = reference.bound, reference.values
        self._aligned = Alignment(self._bound, model)
        self._notes = unrepeatable_notes(reference.unrepeatable)
        items = self._bound.items()
        start = Bisection("nodes", "aligned", title, items, tolerance=reference.atol)
        self._search = Search(start, self._context.listen)
        self._errors = NodeErrors(self._aligned, reference, self._search)
        self._exported: dict[object, tuple[Target, bool]] = {}
        self.only_rounding = True

    def run(
        self, known: set[Node], error: BaseException | None = None
    ) -> list[Culprit]:
        """The culprits that the ``known`` nodes do not explain. It adds their nodes.

        Args:
            error: The exception for a culprit that has none of its own.
        """
        region = self._aligned.region
        suspects = [s for s in self._suspects() if known.isdisjoint(region([s.node]))]
        known.update(suspect.node for suspect in suspects)
        found = (self._changed_rank(s) or self._culprit(s) for s in suspects)
        culprits = [c if c.exception else with_error(c, error) for c in found]
        self._search.finish(culprits, notes=tuple(dict.fromkeys(self._notes)))
        return culprits

    def _suspects(self) -> list[Suspect]:
        """The operators whose own error is more than rounding and reaches an output."""
        self._errors.measure()
        found = {}
        for node, (index, error) in self._errors.crashes.items():
            operator = self._operator(node)
            found[operator] = Suspect(operator, (node,), index, error=error)
        candidates = self._candidates()
        for suspect in (each for each in candidates if each.fails):
            if suspect.node not in found and self._matters(suspect, _NOTICEABLE):
                found[suspect.node] = suspect
        # An error within tolerance can still be the cause, if a later node amplifies
        # it. Once there is a cause, only other uses of its operator are worth the runs.
        faulty = {node.target for node in found}
        share = _NOTICEABLE if faulty else _SUBSTANTIAL
        for suspect in (each for each in candidates if not each.fails):
            is_worth = not faulty or suspect.node.target in faulty
            if suspect.node not in found and is_worth and self._matters(suspect, share):
                found[suspect.node] = suspect
        return [found[node] for node in sorted(found)]

    @cached_property
    def _ranks(self) -> dict[int, ChangedRanks]:
        return {
            index: ChangedRanks(self._bound, index) for index in [*self._values][1:]
        }

    def _changed_rank(self, suspect: Suspect) -> Culprit | None:
        """The culprit, if the operator changes a rank, or fails only once one has."""
        failing = [
            d for v in suspect.values for d in self._errors.own[v] if not d.close
        ]
        sets = {suspect.input_set, *(difference.input_set for difference in failing)}
        for index, ranks in self._ranks.items():
            found = ranks.culprit_for(suspect.node, self._context)
            is_cause = index in sets and sets <= self._ranks.keys()
            if found and (is_cause or found.node == suspect.node.name):
                return found
        return None

    def _culprit(self, suspect: Suspect) -> Culprit:
        onnx_nodes = self._aligned.onnx_nodes(suspect.values)
        nodes = self._origins(suspect, onnx_nodes)
        tie = self._tie(suspect)
        found = onnx_culprit(
            (tie or _fault(suspect)).format(uses=uses(nodes)),
            f"On input set {suspect.input_set}, its ONNX nodes fail even when fed the "
            "reference's inputs." + (f" {catalogue.TIE_EVIDENCE}" if tie else ""),
            self._context,
            onnx_nodes,
            nodes=nodes,
            error=suspect.error,
            difference=suspect.difference,
        )
        region = with_getitems(self._aligned.region([suspect.node]))
        return self._confirmed(found, region, suspect.input_set)

    def _tie(self, suspect: Suspect) -> Fault | None:
        """The fault, if the operator differs only by ties, on every input set."""
        wrong: dict[int, list[Node]] = {}
        for node in suspect.values:
            for difference in self._errors.own[node]:
                if not difference.close:
                    wrong.setdefault(difference.input_set, []).append(node)
        if suspect.error or not wrong or not may_tie(suspect.node):
            return None
        faults = [
            tie_fault(suspect.node, self._values[i], self._errors.alone(nodes, i))
            for i, nodes in wrong.items()
        ]
        first = faults[0] if all(faults) else None
        return first and first.format(backend="ONNX")

    def _confirmed(self, found: Culprit, nodes: list[Node], index: int) -> Culprit:
        """The culprit with its reproducer, or the node within it that fails alone.

        Each operator is exported alone only once, since its other uses are alike.
        """
        limits = _exceeded(found.difference) if found.difference else None
        is_block = any(read.op == "get_attr" for read in nodes[0].all_input_nodes)
        key = nodes[0] if is_block else tuple(node.target for node in nodes)
        if key not in self._exported:
            tolerance = Tolerance(*limits) if limits else None
            result, backend = exported_alone(self._reference, nodes, index, tolerance)
            what = f"node {found.node}, exported alone"
            self._record(result.piece, what, result.error or result.differences)
            self._exported[key] = backend, result.failed
            if result.failed and is_block:
                found = narrowed(found, result, backend, self._context)
        if found.script:
            return found
        backend, fails_alone = self._exported[key]
        headline = f"This {found.reason}."
        evidence = f"Exported alone, `{found.op}` fails too."
        if not fails_alone:
            evidence = "It showed only inside the whole model, not when exported alone."
            headline += f" {evidence}"
        piece = slice_of(nodes, self._values[index])
        script = slice_reproducer(piece, backend, headline, limits)
        return replace(found, script=script, evidence=f"{found.evidence} {evidence}")

    def _record(self, piece: Slice, what: str, outcome: StepOutcome) -> None:
        ranges = ranges_of(self._bound.position[node] for node in piece.nodes)
        self._search.record(ranges, what, outcome, code=piece.code())

    def _operator(self, node: Node) -> Node:
        is_item = is_getitem(node, self._reference.multi_output)
        return node.all_input_nodes[0] if is_item else node

    def _origins(self, suspect: Suspect, onnx_nodes: Sequence[ir.Node]) -> list[Node]:
        """The operators whose translations compute a suspect's value."""
        origins = map(self._aligned.origin, onnx_nodes)
        made = {self._operator(n) for n in origins if n in self._bound.position}
        if not made or suspect.node in made:
            return sorted(made | {suspect.node})
        # A translation that returns its input renames it, so either may be wrong.
        nodes = with_getitems([suspect.node])
        alone, _ = exported_alone(self._reference, nodes, suspect.input_set)
        return [suspect.node] if alone.failed else sorted(made)

    def _candidates(self) -> list[Suspect]:
        """Each operator on each input set where it differs at all, worst first."""
        values: dict[Node, list[Node]] = {}
        for node in sorted(self._errors.own):
            values.setdefault(self._operator(node), []).append(node)
        found = []
        for operator, nodes in values.items():
            differences = [d for node in nodes for d in self._errors.own[node]]
            for index in self._values:
                largest = worst(d for d in differences if d.input_set == index)
                if largest and (not largest.close or largest.relative > _MIN_ERROR):
                    found.append(Suspect(operator, tuple(nodes), index, largest))
        found.sort(key=lambda s: -s.difference.absolute if s.difference else 0)
        return found

    def _matters(self, suspect: Suspect, share: float) -> bool:
        """Whether it is more than rounding, and moves an output by ``share * atol``."""
        index = suspect.input_set
        values = self._values[index]
        actual = self._errors.alone(suspect.values, index)
        piece = slice_of(sorted({suspect.node, *suspect.values}), values)
        expected = list(piece.results.values())
        if is_rounding(expected, list(actual.values()), exact_results(piece)):
            return False
        what = f"the reference, with ONNX's value for {describe_nodes([suspect.node])}"
        try:
            replaced = {n: as_kind_of(piece.results[n], v) for n, v in actual.items()}
            outputs = outputs_with(self._bound, index, replaced)
        except Exception as error:  # Later nodes raise on the wrong value.
            self._record(piece, what, error)
            return True
        effects = self._reference.differences_on(index, values.outputs, outputs)
        self._record(piece, what, effects)
        if any(not d.close or d.absolute > share * d.atol for d in effects):
            return True
        if suspect.fails:
            self.only_rounding = False
            self._notes.append(
                f"Node {suspect.node.name} differs in ONNX on input set {index}, but "
                "its error does not reach the outputs there."
            )
        return False


def _fault(suspect: Suspect) -> Fault:
    if suspect.error is not None:
        error = ort_message(suspect.error)
        return catalogue.OPERATOR_CRASH.format(backend="onnxruntime", error=error)
    if suspect.difference and (problem := suspect.difference.problem):
        return catalogue.WRONG_OUTPUT_TYPE.format(backend="ONNX", problem=problem)
    if suspect.fails:
        return catalogue.WRONG_OPERATOR.format(backend="ONNX")
    return catalogue.AMPLIFIED_ERROR.format(backend="ONNX")


def _exceeded(difference: Difference) -> tuple[float, float]:
    """An (atol, rtol) that the difference exceeds, even if it is within its own."""
    if not difference.close:
        return difference.atol, difference.rtol
    return 0.0, 10.0 ** math.floor(math.log10(min(difference.relative, 1.0) / 2))
