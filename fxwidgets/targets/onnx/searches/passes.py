"""The searches for a pass that changes an export's results, or stops it running."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from fxwidgets.bisection.compiled import faulty_nodes
from fxwidgets.bisection.reference import outputs_with
from fxwidgets.bisection.search import StepOutcome
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.target import Target
from fxwidgets.eager.graphs import BoundGraph
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit, reworded, with_error
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.searches.alignment import Alignment
from fxwidgets.targets.onnx.searches.backends import (
    lowering_backend,
    onnx_backend,
    onnx_culprit,
    retranslated,
)
from fxwidgets.targets.onnx.searches.history import PassHistory, PassSearch
from fxwidgets.targets.onnx.searches.reference import LoweredReference, Outputs
from fxwidgets.targets.onnx.searches.reproducing import FailureScripts
from fxwidgets.targets.onnx.searches.translations import TranslationSearch
from fxwidgets.targets.onnx.session import ort_message
from fxwidgets.values.comparing import worst

_QUOTED = re.compile(r"'([^']+)'")
# How far back from the node that onnxruntime names a rewrite may have reached.
_REWRITTEN_DEPTH = 3

_ONNX_PASSES = "Passes over the ONNX model"


@dataclass
class WrongPasses:
    """Finds the passes that change an export's results, and the nodes they affect."""

    reference: LoweredReference
    history: PassHistory

    def in_lowering(self, captured: BoundGraph, eager: Outputs) -> list[Culprit]:
        """The operators that decomposition or type promotion gets wrong."""

        def run(graph: GraphModule) -> Outputs | None:
            bound = self.reference.bound.with_graph(graph)
            try:
                return [outputs_with(bound, s, {}) for s in bound.input_sets]
            except Exception:  # It still has the assertions that ONNX drops.
                return None

        title, context = (
            "Passes that lower the program for ONNX",
            self.reference.context,
        )
        passes = self._bisect(title, self.history.lowering_passes(), run, eager)
        if not passes:
            return []
        backend = lowering_backend(context.target)
        nodes = faulty_nodes(captured, backend, context)
        return [_blamed(passes[0], found, backend) for found in nodes]

    def least_optimised(
        self, lowered: ExportedProgram, final: ir.Model, built: Outputs | None
    ) -> tuple[ir.Model, bool]:
        """The earliest model that runs, and whether passes change its results."""
        reference, history = self.reference, self.history
        again = retranslated(lowered, reference.context.target)
        outputs = reference.run(again)
        if again and outputs is not None and not reference.differ(outputs, built):
            return again, False
        for model in map(history.after, history.onnx_passes()):
            if (outputs := reference.run(model)) is not None:
                return model, reference.differ(outputs, built)
        return final, False

    def in_optimiser(self, final: ir.Model, known: set[Node]) -> list[Culprit]:
        """The ONNX passes that change the results, each at the nodes it makes wrong.

        Args:
            known: The nodes that were wrong before any pass ran. It adds to them.
        """
        reference, history = self.reference, self.history
        passes = history.onnx_passes()
        runs = enumerate(reference.run(history.after(index)) for index in passes)
        first, expected = next((i, found) for i, found in runs if found is not None)
        later, backend = passes[first + 1 :], onnx_backend(reference.context.target)
        culprits: list[Culprit] = []
        for wrong in self._bisect(_ONNX_PASSES, later, reference.run, expected):
            assert wrong.pass_index is not None
            title = f"FX nodes against their ONNX values after {wrong.pass_name}"
            search = TranslationSearch(
                history.after(wrong.pass_index), reference, title
            )
            # If no node is off by more than rounding, one ULP has flipped a comparison.
            culprits += [_blamed(wrong, found, backend) for found in search.run(known)]
        # A custom exporter can also edit the model outside any recorded pass.
        title = "FX nodes against the final model"
        return culprits or TranslationSearch(final, reference, title).run(known)

    def _bisect(
        self,
        title: str,
        passes: Sequence[int],
        run: Callable[[Any], Outputs | None],
        expected: Outputs,
    ) -> list[Culprit]:
        """Each pass after which the outputs first differ from those before it."""
        reference, listen = self.reference, self.reference.context.listen
        search = PassSearch(title, passes, self.history, listen, reference.atol)

        def outputs_at(place: int) -> Outputs | None:
            graph = search.graph(place)
            return None if graph is None else run(graph)

        def differs(place: int) -> bool:
            if (outputs := outputs_at(place)) is None:
                search.record_pass(start, place, "It does not run.")
                return False
            search.record_pass(start, place, reference.differences(expected, outputs))
            return reference.differ(expected, outputs)

        culprits, start = [], 0
        while (place := search.first(start, differs)) is not None:
            outputs = outputs_at(place) or expected
            difference = worst(reference.differences(expected, outputs))
            found = culprit(
                catalogue.WRONG_EXPORTER_PASS.format(where=""),
                "The graph before it gives the right outputs, and the next does not.",
                difference=difference,
                **search.blame(place, difference),
            )
            culprits.append(found)
            expected, start = outputs, place + 1
        return search.conclude(culprits)


def breaking_pass(
    final: Alignment,
    nodes: Sequence[Culprit],
    error: Exception,
    history: PassHistory,
    context: RunContext,
) -> list[Culprit]:
    """The first pass after which the model does not run.

    Args:
        nodes: The nodes of the final model that were seen to fail, if any.
        error: What onnxruntime raises on the final model.
    """
    passes = history.onnx_passes()
    search = PassSearch(_ONNX_PASSES, passes, history, context.listen)

    def fails(place: int) -> bool:
        outcome: StepOutcome = "It is not a valid graph."
        if (model := search.graph(place)) is not None:
            outcome = replace(final, model=model).run_error() or ()
        return search.record_pass(0, place, outcome).result == "crash"

    if not passes or fails(0) or (place := search.first(1, fails)) is None:
        return search.conclude([])
    fault = catalogue.BREAKING_EXPORTER_PASS.format(error=ort_message(error))
    backend, fields = onnx_backend(context.target), search.blame(place)
    evidence = "onnxruntime runs the graph before it, but not the next."
    culprits = [
        reworded(with_error(found, error), fault, backend, evidence=evidence, **fields)
        for found in nodes or [_named_by(error, fault, final, context)]
    ]
    return search.conclude(culprits)


def _named_by(
    error: Exception, fault: Fault, broken: Alignment, context: RunContext
) -> Culprit:
    """The culprit at the node that the error names, or whose input it names."""
    quoted = set(_QUOTED.findall(str(error)))

    def is_named(node: ir.Node) -> bool:
        return node.name in quoted or any(v and v.name in quoted for v in node.inputs)

    for node in filter(is_named, broken.model.graph):
        if (origin := broken.origin(node)) is not None:
            found = onnx_culprit(fault, None, context, [node], nodes=[origin])
            before = broken.bound.leading_to(origin, _REWRITTEN_DEPTH)
            return FailureScripts(broken.bound, context).with_script(found, before)
    return culprit(fault)


def _blamed(wrong_pass: Culprit, found: Culprit, backend: Target) -> Culprit:
    """The culprit at a node, as a fault of the pass that made the node wrong."""
    where = f" of `{found.op}`" + (f" in `{found.module}`" if found.module else "")
    return reworded(
        found,
        catalogue.WRONG_EXPORTER_PASS.format(where=where),
        backend,
        pass_name=wrong_pass.pass_name,
        pass_index=wrong_pass.pass_index,
        evidence=f"{wrong_pass.evidence} {found.evidence}",
    )
