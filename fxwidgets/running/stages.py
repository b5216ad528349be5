"""The stages of a run. Each adds its results to the report as it gets them."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from fxwidgets.blame.earlier_stages import (
    export_in_stages,
)
from fxwidgets.blame.statuses import marked
from fxwidgets.blame.vacuous_outputs import compare_modules_instead
from fxwidgets.checking.calling import LoadedProgram
from fxwidgets.checking.check import check_loaded
from fxwidgets.checking.context import MAX_GROUPS, RunContext, run_context
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.export_script.wrappers import Conversion
from fxwidgets.checking.export_script.writing import export_script
from fxwidgets.checking.module_errors import module_errors
from fxwidgets.checking.planning import plan_export
from fxwidgets.compat import sources
from fxwidgets.compat.capture import without_fake_mode
from fxwidgets.compat.errors import lacks_data
from fxwidgets.compat.torch_caches import export_caches_freed
from fxwidgets.diagnostics import DiagnosticLog, summary
from fxwidgets.eager import interrupts
from fxwidgets.eager.dimensions import role
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.eager.symbolic import ProvedDimensions
from fxwidgets.limits.building import merged
from fxwidgets.limits.declared import fail_export
from fxwidgets.limits.search import LimitResult, find_limits
from fxwidgets.records.events import Concluded
from fxwidgets.records.modules import ModuleTree, amended, with_delegation
from fxwidgets.records.passes import PassLog
from fxwidgets.records.report import Group, Outcome
from fxwidgets.running.blaming import BlameStage, blame_eager
from fxwidgets.running.decomposition import decompose
from fxwidgets.running.eager_errors import (
    EagerFailure,
    refused_control_flow,
)
from fxwidgets.running.job import Job
from fxwidgets.running.notes import bound_notes, group_labels, opening_notes
from fxwidgets.running.precision import PrecisionStages
from fxwidgets.running.report_builder import ReportBuilder
from fxwidgets.targets import registry
from fxwidgets.values.devices import on_device_of


@contextmanager
def eager_run(job: Job, builder: ReportBuilder) -> Iterator[RunContext]:
    """Run the model eagerly. The model and process are restored after the block."""
    diagnostics = DiagnosticLog(job.options.verbosity)
    for earlier in builder.report.diagnostics:
        diagnostics.keep(earlier)
    try:
        with (
            without_fake_mode(),
            sources.running(job.model),
            interrupts.guarded() as restorers,
            export_caches_freed(),
            diagnostics.capturing(),
            on_device_of(job.model, job.input_sets[0][:]),
        ):
            runner = ModelRunner(job.model, job.input_sets)
            restorers.append(runner.state.restore)
            builder.begin("Running the model")
            targets = job.target, registry.graph_target(job.target)
            context = run_context(
                runner, *targets, job.options, diagnostics, builder.emit
            )
            yield replace(context, fixes=job.fixes)
    finally:
        builder.found(diagnostics=diagnostics.result())


class Stages:
    """The stages that follow the eager run. ``run.py`` calls them in order."""

    def __init__(self, context: RunContext, builder: ReportBuilder) -> None:
        self._context, self._builder = context, builder
        self._runner, self._trace = context.runner, context.eager_run.trace
        self._surviving = context.diagnostics.surviving
        self._recorder = context.recorder(on_change=self._show_passes)
        self._proofs: dict[int, ProvedDimensions] = {}
        self._labels = group_labels(context)
        self._count = min(len(context.groups), MAX_GROUPS)
        self._group = Group(input_sets=[])  # The one being exported.
        self._export_seconds = 0.0
        self._is_complete = True
        self._input_sets = len(self._runner.input_sets)  # Failed probes add to them.

    @property
    def _modules(self) -> ModuleTree:
        return self._builder.report.modules

    def show_modules(self) -> None:
        self._builder.found(modules=self._trace.tree(), setup=self._context.setup)

    def blame_eager_error(self) -> bool:
        """Report the model's eager exception as the verdict, and say if it had one."""
        eager, runner = self._context.eager_run, self._runner
        if eager.error is None:
            return False
        if runner.weightless and (runner.weightless.made_up or lacks_data(eager.error)):
            self._builder.note(
                "The shapes stop where the model needs values, which it does not have: "
                f"{summary(eager.error)}"
            )
            return False
        blame_eager(
            self._context, self._builder, EagerFailure(eager.error, eager.failed_set)
        )
        return True

    def blame_refused_control_flow(self, result: ExportResult) -> bool:
        """As ``blame_eager_error``, for an error that only a failed export hints at."""
        if failure := refused_control_flow(self._runner, result):
            blame_eager(self._context, self._builder, failure)
        return failure is not None

    def groups(self) -> range:
        """The numbers of the groups of input sets, each of which gets one export."""
        self._builder.note(*opening_notes(self._context))
        return range(self._count)

    def export(self, number: int) -> ExportResult:
        """Choose the dynamic shapes and the example, and make the program."""
        which = f" ({number + 1} of {self._count})" if self._count > 1 else ""
        verb = "Loading" if self._context.target.artifact else "Exporting with"
        self._builder.begin(f"{verb} {self._context.target.title}{which}")
        self._group, request = plan_export(self._context, self._context.groups[number])
        start = time.perf_counter()
        request = replace(request, recovers=True)
        result = export_in_stages(self._context, request, self._recorder, number)
        self._export_seconds = time.perf_counter() - start
        self._precision = PrecisionStages(self._context, self._builder, result, number)
        return result

    def write_script(
        self, number: int, result: ExportResult, conversion: Conversion
    ) -> None:
        """Give the group the source of its export."""
        if self._context.target.artifact:
            return
        with self._surviving("writing the export script"):
            names = self._trace.dimensions[number].axes
            script = export_script(self._context, result, names, conversion)
            self._group = replace(self._group, script=script)

    def loaded(
        self, result: ExportResult
    ) -> AbstractContextManager[LoadedProgram | None]:
        """A context in which the program, if there is one, is loaded only once."""
        if result.program is None or result.failed:
            return nullcontext()
        return LoadedProgram(self._context, result.request, result.program)

    def run_and_compare(
        self, number: int, result: ExportResult, loaded: LoadedProgram | None
    ) -> None:
        """Check the program against eager, and report the group's outcome."""
        if loaded:
            check_loaded(self._context, result, loaded)
        interrupts.stop_if_asked(result.error)
        if self._context.options.reference is None:  # Or its outputs are what counts.
            compare_modules_instead(self._context, result)
        program = None if result.stage else result.program
        group = replace(
            _with_outcome(self._group, result),
            label=self._labels[number],
            delegation=program.delegation(self._recorder.log) if program else None,
            program=program and _as_fixed(self._context, program.raw),
        )
        report = self._builder.report
        versions = {**report.versions, **(program.versions() if program else {})}
        groups = [*report.groups, group]
        self._builder.found(groups=groups, versions=versions)
        if group.delegation:
            delegations = (each.delegation for each in groups if each.delegation)
            self._builder.found(modules=with_delegation(self._modules, delegations))
        self._show_passes(self._recorder.log)
        self._builder.note(*result.request.notes, *result.notes)
        if program:
            names = self._trace.dimensions[number].axes
            self._builder.note(*bound_notes(result.request, names), *program.notes())
        if result.observer.captured is not None:
            with self._surviving("naming dimensions"):
                self._prove_dimensions(number, result)

    def probe(self, number: int, result: ExportResult, loaded: LoadedProgram) -> None:
        """Find a passing export's limits. A failure in a declared range fails it."""
        context, builder, found = self._context, self._builder, LimitResult()
        if context.options.probe:
            builder.begin("Probing other sizes")
        with self._surviving("looking for limits"):
            names = self._trace.dimensions[number].axes
            found = find_limits(context, result, loaded, names, self._export_seconds)
        *earlier, group = builder.report.groups
        if found.faults or found.fixed_axis:
            builder.note(*fail_export(context, result, loaded, found, self._input_sets))
            self._input_sets += len(found.faults)
            builder.found(groups=[*earlier, _with_outcome(group, result)])
        else:
            limits = merged(builder.report.limits, found.limits, number)
            builder.found(
                groups=[*earlier, replace(group, checked=found.checked)], limits=limits
            )
            builder.note(*found.notes)

    def compare_with_reference(
        self, result: ExportResult, loaded: LoadedProgram
    ) -> None:
        """With a ``reference``, the group's outcome is that of comparing with it."""
        self._precision.compare_with_reference(loaded)
        *earlier, group = self._builder.report.groups
        self._builder.found(groups=[*earlier, _with_outcome(group, result)])

    def measure_noise(self) -> None:
        with self._surviving("measuring each module's noise"):
            self._precision.measure_noise()

    def measure_modules(self, result: ExportResult) -> None:
        """Mark the modules of an export that passed, and measure their errors."""
        called = self._trace.called(result.request.input_sets)
        errors = _root_errors(result)
        if result.differences:
            with self._surviving("measuring each module's error"):
                found = module_errors(self._context, result, self._context.tolerance)
                errors += [(p, d.absolute, d.close) for p, d in found.items() if p]
        tree = marked(self._modules, errors=errors)
        if not self._context.target.artifact:
            tree = marked(tree, exported=called, alone=[""])
        diagnostics = self._context.diagnostics.result()
        self._builder.found(modules=tree, diagnostics=diagnostics)

    def blame(self, number: int, result: ExportResult) -> None:
        """Find the culprits of an export that failed, and write their reproducers."""
        self._set_outcome()
        self._builder.found(modules=marked(self._modules, errors=_root_errors(result)))
        stage = BlameStage(self._context, self._builder, self._recorder.log, number)
        is_complete = stage.run(result, self._precision, self._labels[number])
        self._is_complete = self._is_complete and is_complete

    def conclude(self) -> None:
        """Give the verdict: the earliest stage at which any group fails."""
        self._set_outcome()
        if self._builder.report.outcome != Outcome.OK:
            self._builder.found(rest_exports=self._is_complete or None)
        self._builder.emit(Concluded())

    def decompose(self) -> None:
        """Lower each program to Core ATen, only to show those passes."""
        for number, group in enumerate(self._builder.report.groups):
            if group.program is not None:
                decompose(self._context, self._builder, self._recorder, number)

    def _set_outcome(self) -> None:
        groups = self._builder.report.groups
        outcome = min((g.outcome for g in groups), key=[*Outcome].index)
        self._builder.found(outcome=outcome, compared=all(g.compared for g in groups))

    def _prove_dimensions(self, number: int, result: ExportResult) -> None:
        trace, indices = self._trace, result.request.input_sets
        inputs = {i: trace.inputs[i] for i in indices if i in trace.inputs}
        if len(inputs) < len(indices):
            return
        names = {
            (name, axis): role(name, axis, len(seen.shape))
            for name, seen in inputs[result.request.example].items()
            for axis in range(len(seen.shape))
        }
        names |= trace.dimensions[number].axes
        self._proofs[number] = ProvedDimensions(result.observer.symbolic, names, inputs)
        calls = {p: {"calls": each} for p, each in trace.calls(self._proofs).items()}
        self._builder.found(modules=amended(self._modules, calls))

    def _show_passes(self, log: PassLog) -> None:
        self._builder.found(passes=log)


def _as_fixed(context: RunContext, program: Any) -> Any:
    """A program that captures again when it is called needs the fixes then too."""
    if context.fixes is None or not context.target.capture.recompiles:
        return program
    return context.fixes.around(program)


def _root_errors(result: ExportResult) -> list[tuple[str, float, bool]]:
    """The root's errors are the verdict's, whatever a search measures later."""
    return [("", d.absolute, d.close) for d in result.differences]


def _with_outcome(group: Group, result: ExportResult) -> Group:
    return replace(
        group,
        outcome=result.outcome,
        compared=result.compared,
        differences=tuple(result.differences),
        failure=result.failure,
    )
