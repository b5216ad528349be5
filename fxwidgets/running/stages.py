"""The stages of a run. Each adds its results to the report as it gets them."""

import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from fxwidgets.bisection.user_passes import user_pass_search
from fxwidgets.blame.earlier_stages import (
    at_earliest_stage,
    export_in_stages,
    stage_note,
)
from fxwidgets.blame.module_search import ModuleSearch
from fxwidgets.blame.obstacles import ObstacleLog
from fxwidgets.blame.reproducers import with_reproducers
from fxwidgets.blame.rounds import (
    BlameResult,
    distinct,
    find_culprits,
    find_in_artifact,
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
from fxwidgets.checking.request import InputSets
from fxwidgets.compat import sources
from fxwidgets.compat.capture import without_fake_mode
from fxwidgets.compat.errors import failing_node, is_view_error, lacks_data
from fxwidgets.compat.fx_nodes import node_location, node_module
from fxwidgets.compat.torch_caches import export_caches_freed
from fxwidgets.diagnostics import DiagnosticLog, summary, traceback_text
from fxwidgets.eager import interrupts
from fxwidgets.eager.dimensions import role
from fxwidgets.eager.flow import flow_graph
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.eager.symbolic import ProvedDimensions
from fxwidgets.faults import catalogue
from fxwidgets.limits.building import merged
from fxwidgets.limits.declared import fail_export
from fxwidgets.limits.search import LimitResult, find_limits
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.diagnostics import Section
from fxwidgets.records.events import Concluded, Event
from fxwidgets.records.modules import ModuleTree, amended, with_delegation
from fxwidgets.records.passes import PassLog
from fxwidgets.records.report import Group, Outcome
from fxwidgets.running.eager_errors import (
    EagerFailure,
    eager_culprit,
    refused_control_flow,
)
from fxwidgets.running.job import Job
from fxwidgets.running.notes import bound_notes, group_labels, opening_notes
from fxwidgets.running.pass_indices import PassIndices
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
        self._blame_eager(EagerFailure(eager.error, eager.failed_set))
        return True

    def blame_refused_control_flow(self, result: ExportResult) -> bool:
        """As ``blame_eager_error``, for an error that only a failed export hints at."""
        if failure := refused_control_flow(self._runner, result):
            self._blame_eager(failure)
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
        input_sets = result.request.input_sets
        called = {c.path for c in self._trace.module_calls if c.input_set in input_sets}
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
        if result.program is None and self._builder.report.traced_graph is None:
            self._draw_eager_run(result.request.example)
        was_complete, self._is_complete = self._is_complete, False
        log, blame = ObstacleLog(self._context.diagnostics), BlameResult()
        with log.surviving("looking for the culprit"), self._context.as_fixed():
            self._blame(number, result, log, blame)
            self._is_complete = was_complete and blame.is_complete
        note = log.statement(has_culprit=bool(blame.culprits))
        if note and not (blame.is_complete and blame.culprits):
            label = self._labels[number]
            self._builder.note(f"{label}: {note}" if label else note)
        self._builder.found(diagnostics=self._context.diagnostics.result())

    def conclude(self) -> None:
        """Give the verdict: the earliest stage at which any group fails."""
        self._set_outcome()
        if self._builder.report.outcome != Outcome.OK:
            self._builder.found(rest_exports=self._is_complete or None)
        self._builder.emit(Concluded())

    def decompose(self) -> None:
        """Lower each program to Core ATen, only to show those passes."""
        for number, group in enumerate(self._builder.report.groups):
            if group.program is None:
                continue
            self._builder.begin("Decomposing to Core ATen")
            try:
                with self._runner.fresh(), self._recorder.recording(number):
                    group.program.run_decompositions()
            except Exception as error:
                self._note_failed_decomposition(error)
            self._show_passes(self._recorder.log)

    def _blame_eager(self, failure: EagerFailure) -> None:
        found = eager_culprit(self._runner, failure)
        self._builder.found(outcome=Outcome.EAGER_FAILED)
        input_sets = dict(enumerate(self._runner.input_sets))
        self._show_culprits([], _with_scripts([found], self._context, input_sets))
        self._draw_eager_run(failure.input_set)

    def _set_outcome(self) -> None:
        groups = self._builder.report.groups
        outcome = min((g.outcome for g in groups), key=[*Outcome].index)
        self._builder.found(outcome=outcome, compared=all(g.compared for g in groups))

    def _blame(
        self, number: int, result: ExportResult, log: DiagnosticLog, blame: BlameResult
    ) -> None:
        builder, earlier = self._builder, self._builder.report.culprits
        if result.pass_culprits:
            input_sets = result.request.input_sets
            found = _with_scripts(result.pass_culprits, self._context, input_sets)
            blame.culprits = found
            self._show_culprits(earlier, found)
            user_pass_search(self._recorder.log, result.pass_culprits, builder.emit)
            return
        noise = self._precision.blame()
        if noise.culprits:
            self._show_culprits(earlier, noise.culprits)
        if noise.rest:
            self._search_modules(number, *noise.rest, log, blame)
        blame.culprits = [*noise.culprits, *blame.culprits]

    def _search_modules(
        self,
        number: int,
        failing: RunContext,
        result: ExportResult,
        log: DiagnosticLog,
        blame: BlameResult,
    ) -> None:
        builder, earlier = self._builder, self._builder.report.culprits
        indices = PassIndices(self._recorder.log, number)

        def listen(event: Event) -> None:
            self._context.listen(indices.in_event(event))

        result = at_earliest_stage(failing, result)
        if result.stage:
            builder.note(stage_note(failing.target, result.stage))
            failing = replace(failing, target=result.stage)
        context = replace(failing, diagnostics=log, listen=listen)
        search = ModuleSearch(context, result.request)
        builder.begin("Looking for the culprit")
        search.show(result, search.call_order, "the whole model")

        def update() -> None:
            culprits = [*map(indices.in_culprit, blame.culprits)]
            search.bisection.update(culprits=culprits)
            self._show_culprits(earlier, culprits)

        with log.surviving("looking for the culprit"):  # Those found so far stand.
            find = find_in_artifact if context.target.artifact else find_culprits
            find(search, result, blame, update)
        if result.stage:  # The rest has not been through the later stages.
            blame.cleared, blame.is_complete = set(), False
        blame.culprits = _with_scripts(
            blame.culprits, failing, result.request.input_sets
        )
        update()
        search.bisection.update(finished=True)
        measured = [i for each in builder.report.bisections for i in each.items]
        errors = {
            i.module: (i.inherited_error, bool(i.inherited_close))
            for i in measured
            if i.module is not None and i.inherited_error is not None
        }
        errors |= {path: (d.absolute, d.close) for path, d in search.errors.items()}
        below = [(path, *error) for path, error in errors.items() if path]
        builder.found(
            modules=marked(self._modules, exported=blame.cleared, errors=below)
        )

    def _show_culprits(self, earlier: list[Culprit], new: list[Culprit]) -> None:
        tree = marked(self._modules, culprits=new)
        self._builder.found(culprits=distinct([*earlier, *new]), modules=tree)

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

    def _draw_eager_run(self, index: int) -> None:
        with self._surviving("drawing the eager run"):
            graph = flow_graph(self._runner, self._runner.input_sets[index])
            self._builder.found(traced_graph=graph)

    def _show_passes(self, log: PassLog) -> None:
        self._builder.found(passes=log)

    def _note_failed_decomposition(self, error: Exception) -> None:
        interrupts.stop_if_asked(error)
        node = failing_node(error)
        where = f" in {node_module(node) or 'the model'}" if node else ""
        advice = f" {catalogue.VIEW_LAYOUT.advice}" if is_view_error(error) else ""
        self._context.diagnostics.add(
            "decomposition-failed",
            logging.WARNING,
            f"Lowering to Core ATen fails{where}: {summary(error)}{advice}",
            location=node_location(node) if node else None,
            sections=(Section("Traceback", traceback_text(error)),),
        )
        self._builder.note(
            f"`run_decompositions()` fails{where}, so exporters that build on it, such "
            "as ONNX's, may fail too. See the diagnostics."
        )


def _with_scripts(
    culprits: list[Culprit], context: RunContext, input_sets: InputSets
) -> list[Culprit]:
    with context.diagnostics.surviving("writing a reproducer"):
        return with_reproducers(culprits, context, input_sets)
    return culprits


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
