"""The nodes whose translation gives other numbers, and matters to the outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Node

from fxwidgets.bisection.backends import Backend
from fxwidgets.bisection.compiled import narrowed
from fxwidgets.bisection.findings import node_culprit, uses
from fxwidgets.bisection.node_search import (
    describe_nodes,
    ranges_of,
    unrepeatable_notes,
)
from fxwidgets.bisection.onnx import advice
from fxwidgets.bisection.onnx.alignment import Alignment, describe_onnx
from fxwidgets.bisection.onnx.baseline import Baseline
from fxwidgets.bisection.onnx.errors import Errors
from fxwidgets.bisection.onnx.reproducing import exported_alone, with_picks
from fxwidgets.bisection.reference import (
    absolute_tolerance,
    outputs_with,
)
from fxwidgets.bisection.reproducers.script import slice_reproducer
from fxwidgets.bisection.rounding import exact_results, is_rounding
from fxwidgets.bisection.search import Search
from fxwidgets.bisection.slices import cut
from fxwidgets.bisection.trials import as_kind_of
from fxwidgets.bisection.units import is_pick
from fxwidgets.exporters.onnx_session import runtime_message
from fxwidgets.records.bisections import Bisection
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.differences import Difference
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


class TranslationSearch:
    """Compares every value of one ONNX model with its FX node's."""

    def __init__(
        self,
        aligned: Alignment,
        baseline: Baseline,
        title: str = "FX nodes against their ONNX values",
    ) -> None:
        self._aligned, self._subject, self._baseline = (
            aligned,
            aligned.subject,
            baseline,
        )
        self._values, self._inquiry = baseline.values, baseline.inquiry
        self._notes = unrepeatable_notes(baseline.unrepeatable)
        atol = absolute_tolerance(self._inquiry.tolerance, self._values.values())
        start = Bisection(
            "nodes", "aligned", title, self._subject.items(), tolerance=atol
        )
        self._search = Search(start, self._inquiry.listen)
        self._errors = Errors(aligned, baseline, self._search)
        self._backends: dict[object, tuple[Backend, bool]] = {}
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
            glaring = suspect.difference and not suspect.difference.close
            if (
                glaring
                and suspect.node not in found
                and self._causes(suspect, _NOTICEABLE)
            ):
                found[suspect.node] = suspect
        # An error within tolerance can still be the cause, if a later node amplifies
        # it. Once there is a cause, only other uses of its operator are worth the runs.
        guilty = {node.target for node in found}
        for suspect in candidates:
            faint = suspect.difference and suspect.difference.close
            related = suspect.node.target in guilty
            if faint and suspect.node not in found and (related or not guilty):
                if self._causes(suspect, _NOTICEABLE if related else _SUBSTANTIAL):
                    found[suspect.node] = suspect
        return [found[node] for node in sorted(found)]

    def culprit(self, suspect: Suspect) -> Culprit:
        """A suspect in words, with a reproducer that one export has confirmed."""
        onnx_nodes = self._aligned.onnx_nodes(suspect.values)
        origins = {self._aligned.origin(node) for node in onnx_nodes}
        nodes = sorted(
            {self._operator(n) for n in origins if n in self._subject.position}
            or [suspect.node]
        )
        region = self._aligned.region([suspect.node])
        culprit = node_culprit(
            nodes,
            Kind.OPERATOR_CRASH if suspect.error else Kind.WRONG_OPERATOR,
            f"{uses(nodes)}, {_fault(suspect)}",
            error=suspect.error,
            difference=suspect.difference,
            onnx_nodes=describe_onnx(onnx_nodes),
            advice=advice.for_wrong_numbers(nodes[-1], self._inquiry.exporter_kwargs),
            evidence=f"On input set {suspect.input_set}, its ONNX nodes "
            f"{'raise' if suspect.error else 'differ'} when fed the reference's inputs.",
        )
        return self._reproduced(culprit, with_picks(region), suspect)

    def finish(self, culprits: Sequence[Culprit]) -> None:
        notes = tuple(dict.fromkeys(self._notes))
        self._search.update(culprits=list(culprits), notes=notes, finished=True)

    def _operator(self, node: Node) -> Node:
        return node.all_input_nodes[0] if is_pick(node, self._baseline.plural) else node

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
        """Whether it is more than rounding, and moves an output by ``share`` of ``atol``."""
        index = suspect.input_set
        values = self._values[index]
        actual = self._errors.alone(suspect.values, index)
        piece = cut(self._subject, sorted({suspect.node, *suspect.values}), values)
        expected = list(piece.results.values())
        if is_rounding(expected, list(actual.values()), exact_results(piece)):
            return False
        what = f"the reference, with ONNX's value for {describe_nodes([suspect.node])}"
        places = ranges_of(self._subject.position[node] for node in piece.nodes)
        try:
            replaced = {n: as_kind_of(piece.results[n], v) for n, v in actual.items()}
            outputs = outputs_with(
                self._subject, self._inquiry.input_sets[index], replaced
            )
        except Exception as error:  # Later nodes cannot even take the wrong value.
            self._search.record(places, what, error, code=piece.code())
            return True
        effects = compare_nested(
            "output", values.outputs, outputs, self._baseline.tolerance, index
        )
        self._search.record(places, what, effects, code=piece.code())
        if any(not d.close or d.absolute > share * d.atol for d in effects):
            return True
        if suspect.difference and not suspect.difference.close:
            self.only_rounding = False
            self._notes.append(
                f"Node {suspect.node.name} differs in ONNX on input set {index}, but "
                "its error does not reach the outputs there."
            )
        return False

    def _reproduced(
        self, culprit: Culprit, nodes: list[Node], suspect: Suspect
    ) -> Culprit:
        index, difference = suspect.input_set, suspect.difference
        tolerance = difference and _showing(difference)
        # One export for each operator: the other layers' uses of it are alike.
        key = tuple(node.target for node in nodes)
        if key not in self._backends or nodes[0].target is torch.ops.higher_order.cond:
            strict = replace(self._inquiry.tolerance, **_as_fields(tolerance))
            inquiry = replace(self._inquiry, tolerance=strict)
            trial, backend = exported_alone(self._baseline, nodes, index, strict)
            self._search.record(
                ranges_of(self._subject.position[node] for node in nodes),
                f"{describe_nodes(nodes[:1])}, exported alone",
                trial.error or trial.differences,
                code=trial.piece.code(),
            )
            self._backends[key] = backend, trial.failed
            inner = (
                narrowed(culprit, trial, backend, inquiry) if trial.failed else culprit
            )
            if inner is not culprit:
                return inner
            if trial.failed:
                culprit = _adding(culprit, "Exported alone, it fails too.")
        backend, shown = self._backends[key]
        headline = f"This {culprit.reason}."
        if not shown:
            culprit = _adding(culprit, "Exported alone, it does not.")
            headline += " That showed only inside the whole model, so this may pass."
        piece = cut(self._subject, nodes, self._values[index])
        script = slice_reproducer(piece, backend.recipe, headline, tolerance=tolerance)
        return replace(culprit, script=script)


def _fault(suspect: Suspect) -> str:
    if suspect.error is not None:
        return f"on which onnxruntime fails: `{runtime_message(suspect.error)}`"
    if suspect.difference and suspect.difference.problem:
        return f"which in ONNX gives {suspect.difference.problem}"
    if suspect.difference and suspect.difference.close:
        return "which is slightly off in ONNX, by an error that later nodes amplify"
    return "which gives other numbers in ONNX"


def _showing(difference: Difference) -> tuple[float, float]:
    """An (atol, rtol) that the difference exceeds."""
    if not difference.close:
        return difference.atol, difference.rtol
    return 0.0, 10.0 ** math.floor(math.log10(min(difference.relative, 1.0) / 2))


def _as_fields(tolerance: tuple[float, float] | None) -> dict[str, Any]:
    return dict(zip(("atol", "rtol"), tolerance or (), strict=False))


def _adding(culprit: Culprit, sentence: str) -> Culprit:
    return replace(culprit, evidence=f"{culprit.evidence} {sentence}")
