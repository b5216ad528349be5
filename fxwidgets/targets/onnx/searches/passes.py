"""The search over an export's recorded passes, for those that change the numbers."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import onnx_ir as ir
from torch.fx import GraphModule, Node

from fxwidgets.bisection.compiled import faulty_nodes
from fxwidgets.bisection.reference import absolute_tolerance, outputs_with
from fxwidgets.checking.target import Target
from fxwidgets.eager.graphs import BoundGraph
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit, reworded
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.searches.alignment import Alignment
from fxwidgets.targets.onnx.searches.backends import lowering_backend, onnx_backend
from fxwidgets.targets.onnx.searches.history import PassHistory, PassSearch
from fxwidgets.targets.onnx.searches.reference import LoweredReference, Outputs
from fxwidgets.targets.onnx.searches.translations import TranslationSearch
from fxwidgets.values.comparing import worst


def _changing_passes(
    title: str,
    passes: Sequence[int],
    run: Callable[[Any], Outputs | None],
    expected: Outputs,
    reference: LoweredReference,
    history: PassHistory,
) -> list[Culprit]:
    """Each pass after which the outputs first differ from those before it."""
    atol = absolute_tolerance(reference.context.tolerance, reference.values.values())
    search = PassSearch(title, passes, history, reference.context.listen, atol)

    def outputs_at(place: int) -> Outputs | None:
        graph = search.graph(place)
        return None if graph is None else run(graph)

    def differs(place: int) -> bool:
        if (outputs := outputs_at(place)) is None:
            search.record(start, place, "It does not run.")
            return False
        search.record(start, place, reference.differences(expected, outputs))
        return reference.differ(expected, outputs)

    culprits, start = [], 0
    while (place := search.first(start, differs)) is not None:
        outputs = outputs_at(place) or expected
        difference = worst(reference.differences(expected, outputs))
        found = culprit(
            catalogue.WRONG_EXPORTER_PASS.format(where=""),
            "The graph before it gives the right outputs, and the next does not.",
            difference=difference,
            **search.blame(place, difference.absolute if difference else None),
        )
        culprits.append(found)
        expected, start = outputs, place + 1
    return search.finish(culprits)


def lowering_culprits(
    captured: BoundGraph,
    eager: Outputs,
    reference: LoweredReference,
    history: PassHistory,
) -> list[Culprit]:
    """The operators that decomposition or type promotion gets wrong."""
    context = reference.context

    def run(graph: GraphModule) -> Outputs:
        bound = reference.bound.with_graph(graph)
        return [outputs_with(bound, s, {}) for s in bound.input_sets]

    title = "Passes that lower the program for ONNX"
    passes = _changing_passes(
        title, history.lowering_passes(), run, eager, reference, history
    )
    if not passes:
        return []
    backend = lowering_backend(context.target)
    return _blamed(passes[0], faulty_nodes(captured, backend, context), backend)


def optimiser_culprits(
    final: ir.Model,
    known: Collection[Node],
    reference: LoweredReference,
    history: PassHistory,
) -> list[Culprit]:
    """The ONNX passes that change the numbers, each with the nodes that it spoils.

    Args:
        known: The nodes that were wrong before any pass ran.
    """
    places = history.onnx_passes()
    runs = ((i, reference.run(history.after(index))) for i, index in enumerate(places))
    first, expected = next((i, found) for i, found in runs if found is not None)
    title = "Passes over the ONNX model"
    later = places[first + 1 :]
    culprits: list[Culprit] = []
    seen = set(known)
    for found in _changing_passes(
        title, later, reference.run, expected, reference, history
    ):
        assert found.pass_index is not None
        title = f"FX nodes against their ONNX values after {found.pass_name}"
        nodes = _spoiled(history.after(found.pass_index), seen, reference, title)
        # With no node off by more than rounding, a last digit has tipped a comparison.
        culprits += _blamed(found, nodes, onnx_backend(reference.context.target))
    # A custom exporter can also edit the model where no pass is seen.
    return culprits or _spoiled(
        final, seen, reference, "FX nodes against the final model"
    )


def _spoiled(
    model: ir.Model, seen: set[Node], reference: LoweredReference, title: str
) -> list[Culprit]:
    aligned = Alignment(reference.bound, model)
    search = TranslationSearch(aligned, reference, title)
    fresh = [s for s in search.suspects() if seen.isdisjoint(aligned.region([s.node]))]
    seen.update(suspect.node for suspect in fresh)
    culprits = [search.culprit(suspect) for suspect in fresh]
    search.finish(culprits)
    return culprits


def _blamed(found: Culprit, nodes: Sequence[Culprit], backend: Target) -> list[Culprit]:
    """The culprits at some nodes, as faults of the pass that made them wrong."""
    return [
        reworded(
            each,
            catalogue.WRONG_EXPORTER_PASS.format(
                where=f" of `{each.op}`"
                + (f" in `{each.module}`" if each.module else "")
            ),
            backend,
            pass_name=found.pass_name,
            pass_index=found.pass_index,
            evidence=f"{found.evidence} {each.evidence}",
        )
        for each in nodes
    ]
