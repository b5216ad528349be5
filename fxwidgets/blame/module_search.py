"""Exporting parts of a model, to find which module makes its export fail."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch

from fxwidgets.bisection.compiled import faulty_operators
from fxwidgets.bisection.search import Range, Search, halve, ranges_of
from fxwidgets.blame.eager_runs import EagerRuns
from fxwidgets.blame.harness import Harness, raised_in_harness
from fxwidgets.blame.recording import OverBudgetError, RecordedValues, ReplayedCall
from fxwidgets.blame.requests import harness_request, name_differences
from fxwidgets.blame.symptoms import makes_bad_value
from fxwidgets.blame.templates import FlatRecording
from fxwidgets.checking.check import export_and_check
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import ExportRequest, InputSets, ModulePlan
from fxwidgets.diagnostics import DiagnosticLog, root_cause, summary, traceback_text
from fxwidgets.eager.models import name_of
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit
from fxwidgets.records.bisections import Bisection, Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.diagnostics import Section
from fxwidgets.records.differences import Difference
from fxwidgets.records.events import Event, Progress, Searched, Stepped
from fxwidgets.values.inputs import InputSet

MAX_EXPORTS = 500


@dataclass(frozen=True)
class Finding:
    """A culprit, and the module to replace with a stub to get past it.

    Attributes:
        mended: The same export with the culprit's advice followed, if that passed.
    """

    culprit: Culprit
    stub: str | None
    mended: ExportResult | None = None


Locator = Callable[["ModuleSearch", ExportResult], list[Finding]]
"""One way to find the culprits of a failed export. It finds none without evidence."""

OperatorSearch = Callable[[InputSets, RunContext], list[Culprit]]
"""A search over a program's nodes, on input sets of which the first is the example."""


class ModuleSearch:
    """Exports parts of the model, and records each export as a step of a bisection.

    Attributes:
        request: The request that exports the whole model.
        calls: The modules' eager calls on its input sets.
        essential_sets: The input sets to record if not all fit in ``memory_budget``.
        errors: The worst difference in each module's outputs, where it was measured.
    """

    def __init__(self, context: RunContext, request: ExportRequest) -> None:
        options, excluded = context.target.options, context.target.whole_model_options
        kept = {name: value for name, value in options.items() if name not in excluded}
        target = context.target.with_options(kept)
        self.context = replace(context, target=target, listen=self.listen)
        self.request, self.runner = request, context.runner
        self.modules = context.modules
        self.eager = EagerRuns(self.context, request)
        calls = context.eager_run.trace.module_calls
        self.calls = [call for call in calls if call.input_set in request.input_sets]
        self.errors: dict[str, Difference] = {}
        self.essential_sets = {request.example}
        self._listen = context.listen
        self._indices = {path: index for index, path in enumerate(self.modules)}
        self._newer_searches = 0
        self._exports = 0

    @cached_property
    def bisection(self) -> Search:
        items = tuple(Item(p, name_of(m), p) for p, m in self.modules.items())
        start = Bisection("modules", "stand-ins", "Which module is at fault?", items)
        self._newer_searches = 0
        return Search(start, self._listen_to_own)

    def _listen_to_own(self, event: Event) -> None:
        assert isinstance(event, Searched | Stepped)
        self._listen(replace(event, newer=self._newer_searches))

    def listen(self, event: Event) -> None:
        """The listener for searches over nodes, which run inside this one."""
        self._newer_searches += isinstance(event, Searched) and event.begun
        self._listen(event)

    @cached_property
    def callees(self) -> dict[str, list[str]]:
        """The modules that each module calls directly, in order."""
        called: dict[str, dict[str, None]] = defaultdict(dict)
        for call in self.calls:
            if call.caller:
                called[call.caller.path][call.path] = None
        return defaultdict(list, {path: [*each] for path, each in called.items()})

    @cached_property
    def call_order(self) -> list[str]:
        return [*dict.fromkeys(call.path for call in self.calls)]

    def finding(
        self,
        fault: Fault,
        evidence: str,
        module: str | None = None,
        *,
        stub: str | None = None,
        **fields: Any,
    ) -> Finding:
        """A finding whose culprit has the advice that fits the target."""
        target = self.context.target
        found = culprit(fault, evidence, target=target, module=module, **fields)
        return Finding(found, stub)

    def caller(self, path: str) -> str | None:
        callers = (call.caller for call in self.calls if call.path == path)
        return next((caller.path for caller in callers if caller), None)

    def record(self, plan: ModulePlan) -> RecordedValues | None:
        """The values that ``plan`` needs; ``None`` if they cannot be recorded."""
        context, everything = self.context, self.request.input_sets
        few = {i: each for i, each in everything.items() if i in self.essential_sets}
        for input_sets in (everything, few):
            try:
                return self.eager.record(plan, input_sets)
            except OverBudgetError:
                continue
            except Exception as error:
                self.note_untested("The model's values could not be recorded", error)
                return None
        message = (
            "Exporting parts of the model needs more than memory_budget="
            f"{context.options.memory_budget:,} bytes. Raise it, or use smaller inputs."
        )
        context.diagnostics.add("memory-budget", logging.WARNING, message)
        return None

    def export(
        self,
        plan: ModulePlan,
        recording: RecordedValues | None = None,
        detail: str = "",
    ) -> ExportResult | None:
        """Export and check part of the model; ``None`` if no harness can be built.

        Args:
            detail: What the step's description says after the plan.
        """
        self._exports += 1
        if self._exports > MAX_EXPORTS:
            message = f"The search stopped at its limit of {MAX_EXPORTS} exports."
            self.context.diagnostics.add("search-limit", logging.WARNING, message)
            return None
        if not self.takes_harnesses:
            self.note_untested("This exporter cannot export this model's parts")
            return None
        recording = recording.only(plan.roots) if recording else self.record(plan)
        if recording is None or not any(recording.values.values()):
            return None
        executed = sorted(set().union(*recording.executed.values()))
        self.listen(Progress(f"Exporting {plan}", tuple(executed)))
        example = self.request.example
        flat = FlatRecording(recording, example)
        for primary in (example, *flat.others):
            own = flat if primary == example else FlatRecording(recording, primary)
            if (result := self._export_harness(plan, own)) is None:
                return None
            if result.failed and own.has_sizes:
                # An integer may equal a size by chance, so try it as a constant too.
                constant = FlatRecording(recording, primary, sizes=False)
                retry = self._export_harness(plan, constant)
                indices = result.request.input_sets.keys()
                if retry and retry.request.input_sets.keys() == indices:
                    result = retry
            values = "" if primary == example else f", as on input set {primary}"
            self.show(result, executed, f"{plan} {detail}".rstrip() + values)
            if result.failed:
                break
        assert result is not None
        return replace(result, plan=plan, executed={*executed})

    def first_failing(
        self, suspects: Sequence[str], failed: ExportResult
    ) -> ExportResult | None:
        """Bisect ``suspects`` for one that fails alone as ``failed`` does."""
        if not suspects:
            return None
        recording = self.record(ModulePlan(tuple(suspects), failed.plan.stubs))
        tried: dict[Range, ExportResult] = {}

        def fails(span: Range) -> bool:
            part = ModulePlan(tuple(suspects[slice(*span)]), failed.plan.stubs)
            found = self.export(part, recording)
            if found and (
                found.outcome == failed.outcome or makes_bad_value(failed, found)
            ):
                tried[span] = found
            return span in tried

        everything = 0, len(suspects)
        if recording is None or (len(suspects) == 1 and not fails(everything)):
            return None
        return tried.get(next(halve(everything, fails)))

    def find_operators(self, result: ExportResult, path: str) -> list[Finding]:
        """The operators at fault in a module that is known to fail."""
        plan = ModulePlan((path,), result.plan.stubs)
        alone = result if result.plan == plan else self.export(plan)
        if alone is None or not alone.failed:
            return []
        return self.context.target.find_operators(self, alone)

    def search_nodes(self, result: ExportResult) -> list[Finding]:
        """Capture with ``torch.export``, and run slices of the graph on the target."""
        plain = self.context.graph_target.with_options({})
        context = replace(self.context, target=plain).as_captured()
        captured = export_and_check(context, result.request)
        if captured.program is None or captured.failed:
            return []
        error, graph = result.error, captured.program.raw
        find = partial(faulty_operators, graph, failure=error, runs=error is None)
        return self.findings_of(result, find)

    def findings_of(self, result: ExportResult, find: OperatorSearch) -> list[Finding]:
        """Run a node search on an export's input sets, and keep its diagnostics."""
        request, log = result.request, DiagnosticLog(logging.DEBUG)
        input_sets = {request.example: request.example_inputs, **request.input_sets}
        culprits = find(input_sets, replace(self.context, diagnostics=log))
        for found in log.result():
            self.context.diagnostics.keep(found)
        saw_rounding = any(d.rule == "accumulated-rounding" for d in log.result())
        if saw_rounding and not culprits and result.error is None:
            evidence = "Given eager's inputs, each operator differs only by rounding."
            return [self.finding(catalogue.ROUNDING, evidence)]
        return [Finding(found, found.module) for found in culprits]

    def show(self, result: ExportResult, executed: Iterable[str], what: str) -> None:
        """Record an export as a step of the bisection."""
        indices = sorted(self._indices[path] for path in executed)
        error = result.error
        outcome = result.differences if error is None else root_cause(error)
        verb = "Running" if self.context.target.artifact else "Exporting"
        self.bisection.record(ranges_of(indices), f"{verb} {what}", outcome)

    def show_run(self, what: str, differences: Sequence[Difference]) -> None:
        """Record a run of the whole program as a step of the bisection."""
        self.bisection.record([(0, len(self.modules))], f"Running {what}", differences)

    def note_untested(self, what: str, error: BaseException | None = None) -> None:
        """Warn that part of the model went untested, through no fault of the model."""
        because = f": {summary(root_cause(error))}" if error else ""
        sections = (Section("Traceback", traceback_text(error)),) if error else ()
        message = f"{what}{because}. Further faults may lie there."
        log = self.context.diagnostics
        log.add("untested", logging.WARNING, message, sections=sections)

    @cached_property
    def takes_harnesses(self) -> bool:
        """False for an exporter that needs a module's source or signature."""
        if isinstance(self.runner.model, torch.jit.ScriptModule):
            return False  # No exporter takes a Python module that calls one.
        if self.context.target.capture.takes_any_module:
            return True
        example = InputSet((torch.ones(2, 3),), {})
        recording = RecordedValues({0: {ReplayedCall("a", "a", 0): example[:]}}, {})
        modules = {"a": torch.nn.Identity().eval()}
        harness = Harness(modules, ModulePlan(("a",)), FlatRecording(recording, 0))
        harness(*example.args)
        request = ExportRequest.static(harness, example)
        return export_and_check(self.context, request).error is None

    def _export_harness(
        self, plan: ModulePlan, flat: FlatRecording
    ) -> ExportResult | None:
        harness = Harness(self.modules, plan, flat)
        try:
            request = harness_request(harness, flat.primary, self.eager)
        except Exception as error:
            self.note_untested(f"fxwidgets could not run {plan}", error)
            return None
        if not harness.output_specs:
            return None
        result = export_and_check(self.context, request)
        if raised_in_harness(result.error):
            self.note_untested(f"fxwidgets could not export {plan}", result.error)
            return None
        name_differences(result, harness)
        return result
