"""The search over an export's recorded passes, for those that change the numbers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import onnx_ir as ir
from torch.fx import GraphModule, Node

from fxwidgets.bisection.compiled import faulty_nodes
from fxwidgets.bisection.methods import first_true
from fxwidgets.bisection.reference import absolute_tolerance, outputs_with
from fxwidgets.bisection.search import Search
from fxwidgets.bisection.subject import Subject
from fxwidgets.checking.target import Target
from fxwidgets.compat.onnx_translation import LOWERING_PASSES
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit, reworded
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.bisections import Bisection, Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.searches.alignment import Alignment
from fxwidgets.targets.onnx.searches.backends import lowering_backend, onnx_backend
from fxwidgets.targets.onnx.searches.baseline import Baseline, Outputs
from fxwidgets.targets.onnx.searches.translations import TranslationSearch
from fxwidgets.values.comparing import worst


class History:
    """The graphs between the passes of an export, which is repeated on first use."""

    def __init__(self, export_again: Callable[[], Recorder]) -> None:
        self._export_again = export_again

    @cached_property
    def recorder(self) -> Recorder:
        return self._export_again()

    def after(self, index: int) -> Any:
        """The graph after a pass; ``None`` if it was too broken to be copied."""
        return self.recorder.graphs(index)[1]

    def lowering_passes(self) -> list[int]:
        log = self.recorder.log
        return [i for i, r in enumerate(log) if r.name in LOWERING_PASSES and r.changed]

    def onnx_passes(self) -> list[int]:
        """The innermost passes that changed the ONNX model, its translation first."""
        log = self.recorder.log
        depths = [record.depth for record in log] + [0]
        return [
            index
            for index, record in enumerate(log)
            if depths[index + 1] <= record.depth
            and record.after.dialect == "onnx"
            and record.changed
        ]

    def models(self) -> Iterator[ir.Model]:
        return (m for m in map(self.after, self.onnx_passes()) if m is not None)


class _PassSearch:
    """Bisects over the graphs that some passes left."""

    def __init__(
        self,
        title: str,
        passes: Sequence[int],
        run: Callable[[Any], Outputs | None],
        baseline: Baseline,
        history: History,
    ) -> None:
        self._passes, self._run = passes, run
        self._baseline, self._history = baseline, history
        log = history.recorder.log
        items = tuple(Item(log[index].name, log[index].stage) for index in passes)
        atol = absolute_tolerance(baseline.inquiry.tolerance, baseline.values.values())
        start = Bisection("passes", "binary", title, items, tolerance=atol)
        self._items = list(items)
        self._search = Search(start, baseline.inquiry.listen)

    def changing(self, expected: Outputs) -> list[Culprit]:
        """Each pass after which the outputs first differ from those before it."""
        culprits, start, last = [], 0, len(self._passes) - 1
        while start <= last and self._differs(expected, start, last):
            place = first_true(start, last, partial(self._differs, expected, start))
            outputs = self._outputs(place) or expected
            culprits.append(self._culprit(place, expected, outputs))
            expected, start = outputs, place + 1
        self._search.update(items=tuple(self._items), culprits=culprits, finished=True)
        return culprits

    def _outputs(self, place: int) -> Outputs | None:
        graph = self._history.after(self._passes[place])
        return None if graph is None else self._run(graph)

    def _differs(self, expected: Outputs, start: int, place: int) -> bool:
        outputs = self._outputs(place)
        what = f"the graph after {self._items[place].name}"
        if outputs is None:
            self._search.record([(start, place + 1)], what, "It does not run.")
            return False
        differences = self._baseline.differences(expected, outputs)
        step = self._search.record([(start, place + 1)], what, differences)
        self._items[place] = replace(self._items[place], inherited_error=step.error)
        return self._baseline.differ(expected, outputs)

    def _culprit(self, place: int, before: Outputs, after: Outputs) -> Culprit:
        difference = worst(self._baseline.differences(before, after))
        error = difference.absolute if difference else None
        self._items[place] = replace(self._items[place], own_error=error)
        return culprit(
            catalogue.WRONG_EXPORTER_PASS.format(where=""),
            "The graph before it gives the right outputs, and the one after "
            "it does not.",
            pass_name=self._items[place].name,
            pass_index=self._passes[place],
            difference=difference,
        )


def lowering_culprits(
    captured: Subject, eager: Outputs, baseline: Baseline, history: History
) -> list[Culprit]:
    """The operators that decomposition or type promotion gets wrong."""
    inquiry = baseline.inquiry

    def run(graph: GraphModule) -> Outputs:
        subject = baseline.subject.with_graph(graph)
        return [outputs_with(subject, s, {}) for s in inquiry.input_sets.values()]

    title = "Passes that lower the program for ONNX"
    search = _PassSearch(title, history.lowering_passes(), run, baseline, history)
    passes = search.changing(eager)
    if not passes:
        return []
    backend = lowering_backend(inquiry.target)
    return _blamed(passes[0], faulty_nodes(captured, backend, inquiry), backend)


def optimiser_culprits(
    final: ir.Model, known: Collection[Node], baseline: Baseline, history: History
) -> list[Culprit]:
    """The ONNX passes that change the numbers, each with the nodes that it spoils.

    Args:
        known: The nodes that were wrong before any pass ran.
    """
    places = history.onnx_passes()
    runs = ((i, baseline.run(history.after(index))) for i, index in enumerate(places))
    first, expected = next((i, found) for i, found in runs if found is not None)
    title = "Passes over the ONNX model"
    search = _PassSearch(title, places[first + 1 :], baseline.run, baseline, history)
    culprits: list[Culprit] = []
    seen = set(known)
    for found in search.changing(expected):
        assert found.pass_index is not None
        title = f"FX nodes against their ONNX values after {found.pass_name}"
        nodes = _spoiled(history.after(found.pass_index), seen, baseline, title)
        # With no node off by more than rounding, a last digit has tipped a comparison.
        culprits += _blamed(found, nodes, onnx_backend(baseline.inquiry.target))
    # A custom exporter can also edit the model where no pass is seen.
    return culprits or _spoiled(
        final, seen, baseline, "FX nodes against the final model"
    )


def _spoiled(
    model: ir.Model, seen: set[Node], baseline: Baseline, title: str
) -> list[Culprit]:
    aligned = Alignment(baseline.subject, model)
    search = TranslationSearch(aligned, baseline, title)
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
