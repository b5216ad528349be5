"""Running a user's passes one at a time, and checking the graph after each."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from torch import fx, nn
from torch.export import ExportedProgram
from torch.fx.passes import pass_manager
from torch.fx.passes.infra.pass_manager import PassManager

from fxwidgets.compat.fx_copies import copy_module
from fxwidgets.diagnostics import DiagnosticLog, clipped, summary
from fxwidgets.passes import culprits, shapes
from fxwidgets.passes.analysis import Analysis
from fxwidgets.passes.execution import copying_on_write, results_tolerance, run_once
from fxwidgets.passes.timeline import PassRun, Timeline
from fxwidgets.passes.transform import Transform
from fxwidgets.passes.wrapping import intercepting, pass_doc, pass_name
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.diagnostics import Section
from fxwidgets.records.differences import Difference
from fxwidgets.records.diffing.matching import diff_snapshots
from fxwidgets.records.passes import USER_STAGE
from fxwidgets.values.comparing import Tolerance, numbers_in, worst
from fxwidgets.values.informative import vacuous_among
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.results import (
    CallResult,
    call_differences,
    named_inputs,
    written_inputs,
)

_MANAGERS = (PassManager, pass_manager.PassManager)
_PRECEDING_STAGES = ("torch.export", USER_STAGE)


class UserPassRunner:
    """Runs a user's passes on a copy of a graph, and blames those that break it.

    Attributes:
        graph_module: As the last pass left it, or as it was before one that failed.
        failed: Whether a pass has raised, or has left an invalid or unrunnable graph.
    """

    def __init__(
        self,
        graph_module: fx.GraphModule,
        input_sets: Mapping[int, InputSet],
        timeline: Timeline,
        tolerance: Tolerance,
        diagnostics: DiagnosticLog,
    ) -> None:
        self.graph_module = copy_module(graph_module, own_tensors=True)
        self.culprits: list[Culprit] = []
        self.failed = False
        self._input_sets = input_sets
        self._timeline = timeline
        self._tolerance = tolerance
        self._diagnostics = diagnostics
        self._results = dict(self._baseline_results())
        if self._results:
            self._note_vacuous_results()
            with diagnostics.surviving("working out the graph's shapes"):
                shapes.infer_shapes(self.graph_module, input_sets[min(self._results)])

    def run(self, pass_: Any, graph: Any) -> Any:
        """Run one pass on the graph, and return what it returns.

        A pass manager calls this for each of its entries, and uses what it returns.
        """
        module, timeline = _graph_after(self.graph_module, graph), self._timeline
        with timeline.paused():
            before, results = copy_module(module, own_tensors=True), self._results
            calls, blamed = shapes.calls_in(module), len(self.culprits)
        name = pass_name(pass_)
        with timeline.step(name, USER_STAGE, module, follows=_PRECEDING_STAGES) as step:
            try:
                step.doc = pass_doc(pass_)
                returned = self._call(pass_, step)
                step.has_returned = True
                with timeline.paused():
                    self._check(step, before, calls)
                    step.difference = worst(self._differences_from(before, results))
            except Exception as error:
                self._abort(step, error, before)
                raise
            self.graph_module = step.graph
        differs = step.difference is not None and not step.difference.close
        if differs and blamed == len(self.culprits):
            with timeline.paused():
                self._blame_mismatch(step, before)
        return returned

    def _baseline_results(self) -> Iterator[tuple[int, CallResult]]:
        for index, input_set in self._input_sets.items():
            try:
                yield index, run_once(self.graph_module, input_set)
            except Exception as error:
                self._diagnostics.add(
                    "passes-not-compared",
                    logging.WARNING,
                    f"The graph fails on input set {index} before any pass, so the "
                    f"passes are not checked on it: {summary(error)}",
                )

    def _note_vacuous_results(self) -> None:
        weights = self.graph_module.parameters
        for index, result in self._results.items():
            given = self._input_sets[index]
            named = partial(named_inputs, self.graph_module)
            written = written_inputs(named, given, result)
            results = numbers_in((result.output, written))
            if len(vacuous_among(results, given, weights)) < len(results):
                return
        self._diagnostics.add(
            "passes-not-compared",
            logging.WARNING,
            "The graph's outputs are empty, all NaN or constant, so in effect nothing "
            "is compared after each pass. Try other inputs or weights.",
        )

    def _differences_from(
        self, before: fx.GraphModule, earlier: dict[int, CallResult]
    ) -> Iterator[Difference]:
        for i, expected in earlier.items():
            tolerance = results_tolerance(self._tolerance, before, self._input_sets[i])
            yield from call_differences(expected, self._results[i], tolerance, i)

    def _call(self, pass_: Any, step: PassRun) -> Any:
        module = step.graph
        step.pass_ = pass_ = pass_() if isinstance(pass_, type) else pass_
        with ExitStack() as stack:
            if isinstance(pass_, _MANAGERS):
                stack.enter_context(intercepting(pass_, self.run, self._timeline))
            else:
                step.hides_nested = True
            holders = stack.enter_context(copying_on_write(module))
            returned = pass_(module)
            if isinstance(pass_, Analysis):
                self._keep_result(step, returned)
            else:
                step.graph = _graph_after(module, returned)
                holders.append(step.graph)
        return returned

    def _check(
        self, step: PassRun, before: fx.GraphModule, calls: shapes.Calls
    ) -> None:
        """Lint the graph, bring its shapes up to date, and run it."""
        module = step.graph
        try:
            for inner in shapes.graph_modules(module):
                inner.graph.lint()
                inner.recompile()
        except Exception as error:
            self._fail(step, culprits.invalid(error))
            raise
        with self._diagnostics.surviving("refreshing the graph's shapes"):
            shapes.keep_input_shapes(before, module)
            shapes.refresh_shapes(module, calls, self._diagnostics)
        results = {}
        for index, earlier in self._results.items():
            inputs = self._input_sets[index]
            try:
                results[index] = run_once(module, inputs, earlier.buffers)
            except Exception as error:
                self._fail(step, culprits.unrunnable(error, module, inputs))
                raise
        self._results = results

    def _abort(self, step: PassRun, error: Exception, before: fx.GraphModule) -> None:
        if not self.failed:
            pass_ = step.pass_
            node = pass_.current_node if isinstance(pass_, Transform) else None
            self._fail(step, culprits.raised(error, node))
        # A pass manager only propagates the failure of one of its entries.
        if self.culprits[-1].pass_index == step.index:
            self.graph_module = before

    def _blame_mismatch(self, step: PassRun, before: fx.GraphModule) -> None:
        assert step.difference is not None
        index = step.difference.input_set
        diff = diff_snapshots(step.before.snapshot, step.latest.snapshot)
        random = self._results[index].is_random
        found = culprits.mismatch(step.difference, changed=bool(diff), random=random)
        with self._diagnostics.surviving("finding the node that a pass got wrong"):
            inputs, after = self._input_sets[index], self.graph_module
            node = culprits.first_wrong_node(
                before, after, diff, inputs, self._tolerance
            )
            found = culprits.with_replaced_source(culprits.at_node(found, node), diff)
        self._blame(step, found)

    def _keep_result(self, step: PassRun, result: object) -> None:
        step.result = result
        self._diagnostics.add(
            "analysis",
            logging.INFO,
            f"The result of {step.name}, pass {step.index}.",
            sections=(Section("Result", clipped(str(result))),),
        )

    def _fail(self, step: PassRun, culprit: Culprit) -> None:
        self.failed = True
        self._blame(step, culprit)

    def _blame(self, step: PassRun, found: Culprit) -> None:
        self.culprits.append(replace(found, pass_name=step.name, pass_index=step.index))


def _graph_after(given: fx.GraphModule, returned: Any) -> fx.GraphModule:
    """The graph after a pass: the one it returned, or else the one it was given."""
    if isinstance(returned, ExportedProgram):
        returned = returned.module()
    if isinstance(returned, fx.Graph):
        given.graph = returned
    elif not isinstance(returned, nn.Module):
        returned = getattr(returned, "graph_module", None)
    if isinstance(returned, nn.Module) and not isinstance(returned, fx.GraphModule):
        raise TypeError(
            f"The pass returned a {type(returned).__name__}, which has no graph. "
            "Return a GraphModule, or None after editing the given one."
        )
    return returned if isinstance(returned, fx.GraphModule) else given
