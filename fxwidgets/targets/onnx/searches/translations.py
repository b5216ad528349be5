"""The nodes whose translation gives other numbers, and matters to the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir
from torch.fx import Node

from fxwidgets.bisection.node_search import describe_nodes, unrepeatable_notes
from fxwidgets.bisection.reference import (
    absolute_tolerance,
    outputs_with,
)
from fxwidgets.bisection.rounding import exact_results, is_rounding
from fxwidgets.bisection.search import Search, ranges_of
from fxwidgets.bisection.slice_runner import as_kind_of
from fxwidgets.bisection.slices import cut
from fxwidgets.bisection.units import is_getitem
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit, uses
from fxwidgets.records.bisections import Bisection
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.targets.onnx.searches.alignment import Alignment, describe_onnx
from fxwidgets.targets.onnx.searches.backends import onnx_backend
from fxwidgets.targets.onnx.searches.errors import NodeErrors
from fxwidgets.targets.onnx.searches.reference import LoweredReference
from fxwidgets.targets.onnx.searches.reproducing import (
    Confirmations,
    exported_alone,
    with_getitems,
)
from fxwidgets.targets.onnx.session import runtime_message
from fxwidgets.values.comparing import compare_nested, worst

# An error within tolerance is looked into only above this relative size. It is a few
# dozen last digits of a float32.
_FAINT = 4e-6
# The share of the tolerance by which an error must move an output to count as a cause.
_NOTICEABLE = 0.01
_SUBSTANTIAL = 0.25


@dataclass(frozen=True)
class Suspect:
    """An operator whose ONNX values are off though it was fed the reference's inputs.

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
    def is_glaring(self) -> bool:
        """Whether it raised, or is out of tolerance all by itself."""
        return self.difference is None or not self.difference.close


class TranslationSearch:
    """Compares every value of one ONNX model with its FX node's.

    Attributes:
        only_rounding: False once a node was let off though its error is real.
    """

    def __init__(
        self,
        aligned: Alignment,
        reference: LoweredReference,
        title: str = "FX nodes against their ONNX values",
    ) -> None:
        self._aligned, self._bound, self._reference = (
            aligned,
            aligned.bound,
            reference,
        )
        self._values, self._context = reference.values, reference.context
        self._notes = unrepeatable_notes(reference.unrepeatable)
        atol = absolute_tolerance(self._context.tolerance, self._values.values())
        start = Bisection(
            "nodes", "aligned", title, self._bound.items(), tolerance=atol
        )
        self._search = Search(start, self._context.listen)
        self._errors = NodeErrors(aligned, reference, self._search)
        self._confirmations = Confirmations(reference, self._search)
        self.only_rounding = True

    def suspects(self) -> list[Suspect]:
        """The operators whose own error is more than rounding and reaches an output."""
        self._errors.measure()
        self._search.update(items=self._errors.items())
        found = {
            self._operator(node): Suspect(
                self._operator(node), (node,), index, error=error
            )
            for node, (index, error) in self._errors.crashes.items()
        }
        candidates = self._candidates()
        for suspect in candidates:
            is_new = suspect.is_glaring and suspect.node not in found
            if is_new and self._causes(suspect, _NOTICEABLE):
                found[suspect.node] = suspect
        # An error within tolerance can still be the cause, if a later node amplifies
        # it. Once there is a cause, only other uses of its operator are worth the runs.
        guilty = {node.target for node in found}
        for suspect in candidates:
            is_new = not suspect.is_glaring and suspect.node not in found
            is_worth = not guilty or suspect.node.target in guilty
            share = _NOTICEABLE if guilty else _SUBSTANTIAL
            if is_new and is_worth and self._causes(suspect, share):
                found[suspect.node] = suspect
        return [found[node] for node in sorted(found)]

    def culprit(self, suspect: Suspect) -> Culprit:
        """A suspect in words, with a reproducer that one export has confirmed."""
        onnx_nodes = self._aligned.onnx_nodes(suspect.values)
        nodes = self._makers(suspect, onnx_nodes)
        region = self._aligned.region([suspect.node])
        found = culprit(
            _fault(suspect).format(uses=uses(nodes)),
            f"On input set {suspect.input_set}, its ONNX nodes fail even when fed the "
            "reference's inputs.",
            target=onnx_backend(self._context.target),
            nodes=nodes,
            error=suspect.error,
            difference=suspect.difference,
            onnx_nodes=describe_onnx(onnx_nodes),
        )
        return self._confirmations.confirmed(
            found, with_getitems(region), suspect.input_set
        )

    def finish(self, culprits: Sequence[Culprit]) -> None:
        notes = tuple(dict.fromkeys(self._notes))
        self._search.update(culprits=list(culprits), notes=notes, finished=True)

    def _operator(self, node: Node) -> Node:
        return (
            node.all_input_nodes[0]
            if is_getitem(node, self._reference.multi_output)
            else node
        )

    def _makers(self, suspect: Suspect, onnx_nodes: Sequence[ir.Node]) -> list[Node]:
        """The operators whose translations compute a suspect's value."""
        origins = map(self._aligned.origin, onnx_nodes)
        made = {self._operator(n) for n in origins if n in self._bound.position}
        if not made or suspect.node in made:
            return sorted(made | {suspect.node})
        # A translation that returns its input renames it, so either may be wrong.
        alone, _ = exported_alone(
            self._reference, with_getitems([suspect.node]), suspect.input_set
        )
        return [suspect.node] if alone.failed else sorted(made)

    def _candidates(self) -> list[Suspect]:
        """Each operator on each input set where it is off at all, worst first."""
        values: dict[Node, list[Node]] = {}
        for node in sorted(self._errors.own):
            values.setdefault(self._operator(node), []).append(node)
        found = []
        for operator, nodes in values.items():
            differences = [d for node in nodes for d in self._errors.own[node]]
            for index in self._values:
                largest = worst(d for d in differences if d.input_set == index)
                if largest and (not largest.close or largest.relative > _FAINT):
                    found.append(Suspect(operator, tuple(nodes), index, largest))
        return sorted(
            found, key=lambda s: -s.difference.absolute if s.difference else 0
        )

    def _causes(self, suspect: Suspect, share: float) -> bool:
        """Whether it is more than rounding, and moves an output by ``share * atol``."""
        index = suspect.input_set
        values = self._values[index]
        actual = self._errors.alone(suspect.values, index)
        piece = cut(self._bound, sorted({suspect.node, *suspect.values}), values)
        expected = list(piece.results.values())
        if is_rounding(expected, list(actual.values()), exact_results(piece)):
            return False
        what = f"the reference, with ONNX's value for {describe_nodes([suspect.node])}"
        places = ranges_of(self._bound.position[node] for node in piece.nodes)
        try:
            replaced = {n: as_kind_of(piece.results[n], v) for n, v in actual.items()}
            outputs = outputs_with(self._bound, index, replaced)
        except Exception as error:  # Later nodes cannot even take the wrong value.
            self._search.record(places, what, error, code=piece.code())
            return True
        effects = compare_nested(
            "output", values.outputs, outputs, self._reference.tolerance, index
        )
        self._search.record(places, what, effects, code=piece.code())
        if any(not d.close or d.absolute > share * d.atol for d in effects):
            return True
        if suspect.is_glaring:
            self.only_rounding = False
            self._notes.append(
                f"Node {suspect.node.name} differs in ONNX on input set {index}, but "
                "its error does not reach the outputs there."
            )
        return False


def _fault(suspect: Suspect) -> Fault:
    if suspect.error is not None:
        error = runtime_message(suspect.error)
        return catalogue.OPERATOR_CRASH.format(backend="onnxruntime", error=error)
    if suspect.difference and (problem := suspect.difference.problem):
        return catalogue.WRONG_OUTPUT_TYPE.format(backend="ONNX", problem=problem)
    fault = (
        catalogue.WRONG_OPERATOR if suspect.is_glaring else catalogue.AMPLIFIED_ERROR
    )
    return fault.format(backend="ONNX")
