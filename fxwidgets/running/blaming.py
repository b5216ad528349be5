"""The stage that follows a failure: finding its culprits, and showing them."""

from dataclasses import replace

from fxwidgets.bisection.user_passes import user_pass_search
from fxwidgets.blame.earlier_stages import (
    at_earliest_stage,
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
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import InputSets
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.eager.flow import flow_graph
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.events import Event
from fxwidgets.records.passes import PassLog
from fxwidgets.records.report import Outcome
from fxwidgets.running.eager_errors import (
    EagerFailure,
    eager_culprit,
)
from fxwidgets.running.pass_indices import PassIndices
from fxwidgets.running.precision import PrecisionStages
from fxwidgets.running.report_builder import ReportBuilder


class BlameStage:
    """For one group's export."""

    def __init__(
        self, context: RunContext, builder: ReportBuilder, passes: PassLog, group: int
    ) -> None:
        self._context, self._builder = context, builder
        self._passes, self._group = passes, group
        self._earlier = builder.report.culprits

    def run(self, result: ExportResult, precision: PrecisionStages, label: str) -> bool:
        """Report the culprits, and say whether the rest is known to export."""
        context, builder = self._context, self._builder
        if result.program is None and builder.report.traced_graph is None:
            _draw_eager_run(context, builder, result.request.example)
        log, blame = ObstacleLog(context.diagnostics), BlameResult()
        is_complete = False
        with log.surviving("looking for the culprit"), context.as_fixed():
            if result.pass_culprits:
                blame.culprits = self._user_passes(result)
            else:
                self._noise_and_modules(precision, log, blame)
            is_complete = blame.is_complete
        note = log.statement(has_culprit=bool(blame.culprits))
        if note and not (blame.is_complete and blame.culprits):
            builder.note(f"{label}: {note}" if label else note)
        builder.found(diagnostics=context.diagnostics.result())
        return is_complete

    def _user_passes(self, result: ExportResult) -> list[Culprit]:
        input_sets = result.request.input_sets
        found = _with_scripts(result.pass_culprits, self._context, input_sets)
        self._show(found)
        user_pass_search(self._passes, result.pass_culprits, self._builder.emit)
        return found

    def _noise_and_modules(
        self, precision: PrecisionStages, log: DiagnosticLog, blame: BlameResult
    ) -> None:
        noise = precision.blame()
        if noise.culprits:
            self._show(noise.culprits)
        if noise.rest:
            self._search_modules(*noise.rest, log, blame)
        blame.culprits = [*noise.culprits, *blame.culprits]

    def _search_modules(
        self,
        failing: RunContext,
        result: ExportResult,
        log: DiagnosticLog,
        blame: BlameResult,
    ) -> None:
        builder = self._builder
        indices = PassIndices(self._passes, self._group)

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
            self._show(culprits)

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
        self._mark_modules(search, blame)

    def _mark_modules(self, search: ModuleSearch, blame: BlameResult) -> None:
        builder = self._builder
        measured = [i for each in builder.report.bisections for i in each.items]
        errors = {
            i.module: (i.inherited_error, bool(i.inherited_close))
            for i in measured
            if i.module is not None and i.inherited_error is not None
        }
        errors |= {path: (d.absolute, d.close) for path, d in search.errors.items()}
        below = [(path, *error) for path, error in errors.items() if path]
        tree = marked(builder.report.modules, exported=blame.cleared, errors=below)
        builder.found(modules=tree)

    def _show(self, found: list[Culprit]) -> None:
        tree = marked(self._builder.report.modules, culprits=found)
        self._builder.found(culprits=distinct([*self._earlier, *found]), modules=tree)


def blame_eager(
    context: RunContext, builder: ReportBuilder, failure: EagerFailure
) -> None:
    """Make the model's own exception the verdict."""
    found = eager_culprit(context.runner, failure)
    builder.found(outcome=Outcome.EAGER_FAILED)
    input_sets = dict(enumerate(context.runner.input_sets))
    culprits = _with_scripts([found], context, input_sets)
    tree = marked(builder.report.modules, culprits=culprits)
    builder.found(culprits=culprits, modules=tree)
    _draw_eager_run(context, builder, failure.input_set)


def _draw_eager_run(context: RunContext, builder: ReportBuilder, index: int) -> None:
    with context.diagnostics.surviving("drawing the eager run"):
        graph = flow_graph(context.runner, context.runner.input_sets[index])
        builder.found(traced_graph=graph)


def _with_scripts(
    culprits: list[Culprit], context: RunContext, input_sets: InputSets
) -> list[Culprit]:
    with context.diagnostics.surviving("writing a reproducer"):
        return with_reproducers(culprits, context, input_sets)
    return culprits
