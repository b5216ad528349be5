"""The stages of a run. Each adds to the report what it finds, as soon as it does."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from fxwidgets.bisection.user_passes import user_pass_search
from fxwidgets.blame.case import Case
from fxwidgets.blame.inquest import Verdict, distinct, inquest
from fxwidgets.blame.reproducers import with_reproducers
from fxwidgets.blame.statuses import marked
from fxwidgets.checking.check import check
from fxwidgets.checking.context import MAX_GROUPS, RunContext, run_context
from fxwidgets.checking.export import Attempt, export
from fxwidgets.checking.module_errors import module_errors
from fxwidgets.checking.planning import plan
from fxwidgets.compat.capture import without_fake_mode
from fxwidgets.compat.errors import failing_node, is_view_error, lacks_data
from fxwidgets.compat.fx_nodes import node_location, node_module
from fxwidgets.compat.torch_caches import leftovers_dropped
from fxwidgets.diagnostics import DiagnosticLog, summary, traceback_text
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.diagnostics import Section
from fxwidgets.records.modules import amended
from fxwidgets.records.passes import PassLog
from fxwidgets.records.report import Group, Outcome
from fxwidgets.running.job import Job
from fxwidgets.running.journal import Journal
from fxwidgets.running.remarks import group_labels, opening_notes
from fxwidgets.targets import registry
from fxwidgets.tracing import interrupts
from fxwidgets.tracing.dimensions import role
from fxwidgets.tracing.flow import flow_graph
from fxwidgets.tracing.places import place_of_error
from fxwidgets.tracing.specimen import Specimen
from fxwidgets.tracing.subjects import name_of
from fxwidgets.tracing.symbolic import Proof
from fxwidgets.values.inputs import InputSet


@contextmanager
def eager_run(job: Job, journal: Journal) -> Iterator[RunContext]:
    """Run the model eagerly. After the block, nothing shows that anything ran."""
    diagnostics = DiagnosticLog(job.options.verbosity)
    for earlier in journal.report.diagnostics:
        diagnostics.keep(earlier)
    try:
        with (
            without_fake_mode(),
            interrupts.guarded() as restorers,
            leftovers_dropped(),
            diagnostics.capturing(),
        ):
            specimen = Specimen(job.model, job.input_sets)
            restorers.append(specimen.state.restore)
            journal.begin("Running the model")
            capture = registry.graph_target(job.target)
            yield run_context(
                specimen, job.target, capture, job.options, diagnostics, journal.tell
            )
    finally:
        journal.found(diagnostics=diagnostics.result())


class Stages:
    """One run, from the shape table to the last pass."""

    def __init__(self, context: RunContext, journal: Journal) -> None:
        self._context, self._journal = context, journal
        self._surviving = context.diagnostics.surviving
        self._recorder = context.recorder(on_change=self._show_passes)
        self._proofs: dict[int, Proof] = {}
        self._labels = group_labels(context)
        self._group = Group(input_sets=[])  # The one being exported.
        self._is_complete = True

    def show_modules(self) -> None:
        self._journal.found(
            modules=self._context.eager_run.trace.tree(), setup=self._context.setup
        )

    def blame_eager_error(self) -> bool:
        """Whether the model raised. If so, that is the verdict."""
        eager, specimen = self._context.eager_run, self._context.specimen
        if eager.error is None:
            return False
        if specimen.weightless and (
            specimen.weightless.made_up or lacks_data(eager.error)
        ):
            self._journal.note(
                "The shapes stop where the model needs values, which it does not have: "
                f"{summary(eager.error)}"
            )
            return False
        place = place_of_error(eager.error, specimen.paths)
        path = place.modules[0] if place else ""
        found = culprit(
            catalogue.EAGER_ERROR.format(error=summary(eager.error)),
            f"The traceback on input set {eager.failed_set} ends here.",
            module=path,
            location=place.location if place else None,
            error=eager.error,
            module_type=name_of(specimen.paths.modules[path]),
        )
        self._journal.found(outcome=Outcome.EAGER_FAILED)
        self._accuse(self._with_scripts([found], dict(enumerate(specimen.input_sets))))
        self._draw_eager_run(eager.failed_set)
        return True

    def groups(self) -> range:
        """The numbers of the groups of input sets, each of which gets one export."""
        self._journal.note(*opening_notes(self._context))
        return range(min(len(self._context.groups), MAX_GROUPS))

    def export(self, number: int) -> Attempt:
        """Choose the dynamic shapes and the example, and make the program."""
        count = min(len(self._context.groups), MAX_GROUPS)
        which = f" ({number + 1} of {count})" if count > 1 else ""
        self._journal.begin(f"Exporting with {self._context.target.title}{which}")
        self._group, trial = plan(self._context, self._context.groups[number])
        return export(self._context, trial, self._recorder, number)

    def run_and_compare(self, number: int, done: Attempt) -> None:
        """Check the program against eager, and report the group's outcome."""
        check(self._context, done)
        interrupts.stop_if_asked(done.error)
        group = replace(
            self._group,
            label=self._labels[number],
            outcome=done.outcome,
            compared=bool(done.differences),
            differences=tuple(done.differences),
            failure=done.failure,
            program=done.program and done.program.raw,
        )
        report = self._journal.report
        versions = {
            **report.versions,
            **(done.program.versions() if done.program else {}),
        }
        self._journal.found(groups=[*report.groups, group], versions=versions)
        self._show_passes(self._recorder.log)
        self._journal.note(*done.notes)
        if done.witness.captured is not None:
            with self._surviving("naming dimensions"):
                self._prove_dimensions(number, done)

    def measure_modules(self, done: Attempt) -> None:
        """Mark the modules of an export that passed, and measure their errors."""
        visits = self._context.eager_run.trace.visits
        called = {v.path for v in visits if v.input_set in done.trial.input_sets}
        errors = (
            {"": max(d.absolute for d in done.differences)} if done.differences else {}
        )
        if done.differences:
            with self._surviving("measuring each module's error"):
                errors = module_errors(self._context, done) | errors
        tree = marked(
            self._journal.report.modules, exported=called, alone=[""], errors=errors
        )
        self._journal.found(
            modules=tree, diagnostics=self._context.diagnostics.result()
        )

    def blame(self, number: int, done: Attempt) -> None:
        """Find the culprits of an export that failed, and write their reproducers."""
        self._set_outcome()
        if done.program is None and self._journal.report.traced_graph is None:
            self._draw_eager_run(done.trial.example)
        with self._surviving("looking for the culprit"):
            self._blame(number, done)
        self._journal.found(diagnostics=self._context.diagnostics.result())

    def conclude(self) -> None:
        """Give the verdict: the earliest stage at which any group fails."""
        self._set_outcome()
        if self._journal.report.outcome != Outcome.OK:
            self._journal.found(rest_exports=self._is_complete or None)

    def decompose(self) -> None:
        """Lower each program to Core ATen, only to show those passes."""
        for number, group in enumerate(self._journal.report.groups):
            if group.program is None:
                continue
            self._journal.begin("Decomposing to Core ATen")
            try:
                with self._context.specimen.fresh(), self._recorder.recording(number):
                    group.program.run_decompositions()
            except Exception as error:
                self._note_failed_decomposition(error)
            self._show_passes(self._recorder.log)

    def _set_outcome(self) -> None:
        groups = self._journal.report.groups
        outcome = min((g.outcome for g in groups), key=[*Outcome].index)
        self._journal.found(outcome=outcome, compared=all(g.compared for g in groups))

    def _blame(self, number: int, done: Attempt) -> None:
        journal, was_complete = self._journal, self._is_complete
        self._is_complete = False
        if done.pass_culprits:
            user_pass_search(self._recorder.log, done.pass_culprits, journal.tell)
            self._accuse(done.pass_culprits)
            return
        case = Case(self._context, done.trial)
        journal.begin("Looking for the culprit")
        case.show(done, case.call_order, "the whole model")
        earlier = journal.report.culprits

        def update(verdict: Verdict) -> None:
            culprits = [self._in_our_log(c, number) for c in verdict.culprits]
            case.search.update(culprits=culprits)
            self._accuse(culprits, earlier)

        verdict = inquest(case, done, update)
        verdict.culprits = self._with_scripts(verdict.culprits, done.trial.input_sets)
        update(verdict)
        case.search.update(finished=True)
        measured = [i for search in journal.report.bisections for i in search.items]
        errors = {
            i.module: i.inherited_error
            for i in measured
            if i.module is not None and i.inherited_error is not None
        }
        tree = marked(
            journal.report.modules,
            exported=verdict.cleared,
            errors=errors | case.errors,
        )
        journal.found(modules=tree)
        self._is_complete = was_complete and verdict.is_complete

    def _accuse(
        self, culprits: list[Culprit], earlier: list[Culprit] | None = None
    ) -> None:
        report = self._journal.report
        known = report.culprits if earlier is None else earlier
        tree = marked(report.modules, culprits=culprits)
        self._journal.found(culprits=distinct([*known, *culprits]), modules=tree)

    def _with_scripts(
        self, culprits: list[Culprit], input_sets: Mapping[int, InputSet]
    ) -> list[Culprit]:
        with self._surviving("writing a reproducer"):
            return with_reproducers(culprits, self._context, input_sets)
        return culprits

    def _in_our_log(self, found: Culprit, group: int) -> Culprit:
        """A pass's index counts in another export's log. Find its like in ours."""
        if found.pass_index is None:
            return found
        own = [
            i for i, record in enumerate(self._recorder.log) if record.group == group
        ]
        wanted = (own[0] if own else 0) + found.pass_index
        named = (i for i in own if self._recorder.log[i].name == found.pass_name)
        return replace(
            found, pass_index=min(named, key=lambda i: abs(i - wanted), default=None)
        )

    def _prove_dimensions(self, number: int, done: Attempt) -> None:
        trace = self._context.eager_run.trace
        inputs = {
            i: trace.inputs[i] for i in done.trial.input_sets if i in trace.inputs
        }
        if len(inputs) < len(done.trial.input_sets):
            return
        names = {
            (name, axis): role(name, axis, seen)
            for name, seen in inputs[done.trial.example].items()
            for axis in range(len(seen.shape))
        }
        names |= trace.dimensions[number].axes
        self._proofs[number] = Proof(done.witness.symbolic, names, inputs)
        calls = {
            path: {"calls": each} for path, each in trace.calls(self._proofs).items()
        }
        self._journal.found(modules=amended(self._journal.report.modules, calls))

    def _draw_eager_run(self, index: int) -> None:
        specimen = self._context.specimen
        with self._surviving("drawing the eager run"):
            self._journal.found(
                traced_graph=flow_graph(specimen, specimen.input_sets[index])
            )

    def _show_passes(self, log: PassLog) -> None:
        self._journal.found(passes=log)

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
        self._journal.note(
            f"`run_decompositions()` fails{where}, so exporters that build on it, such "
            "as ONNX's, may fail too. See the diagnostics."
        )
