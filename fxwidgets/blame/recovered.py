"""What an export that carried on past its errors shows: culprits, and a sound rest."""

from collections.abc import Iterator
from dataclasses import replace

from fxwidgets.blame import locating
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.blame.recovered_run import RecoveredRun
from fxwidgets.blame.requests import has_custom_axes
from fxwidgets.checking.calling import LoadedProgram
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.observer import ExportObserver
from fxwidgets.checking.recovery import Recovery
from fxwidgets.checking.request import ModulePlan
from fxwidgets.compat.errors import lacks_data
from fxwidgets.diagnostics import root_cause
from fxwidgets.eager.places import place_of_error
from fxwidgets.records.events import Progress
from fxwidgets.records.report import Outcome


def later_findings(
    search: ModuleSearch, recovery: Recovery, plan: ModulePlan
) -> Iterator[list[Finding]]:
    """The findings for each error after the first, which ``plan`` already stubs.

    A stand-in lacks data just as the real result would in an export, so an error that
    asks for data stands. Any other must occur again on recorded values, with the
    module exported alone. So must all, if skipped code may have changed the model's
    state, or made a constant that later code can read.
    """
    errors = [*(caught.error for caught in recovery.caught[1:]), recovery.last_error]
    is_faithful = not search.context.eager_run.is_stateful
    for before, error in zip(recovery.caught, errors, strict=True):
        is_faithful = is_faithful and not before.may_be_constant
        place = error and place_of_error(error, search.context.paths)
        if not (error and place) or place.call is None or place.call in plan.stubs:
            continue
        if is_faithful and lacks_data(root_cause(error)):
            result: ExportResult | None = ExportResult(
                search.request,
                ExportObserver(search.context.paths),
                Outcome.EXPORT_FAILED,
                error=error,
                plan=plan,
                executed={*search.call_order} - plan.stubs,
            )
        elif place.call:
            result = search.export(ModulePlan((place.call,), plan.stubs))
        else:
            continue  # The model alone is the next round.
        if result and result.failed:
            findings = locating.by_evidence(search, result)
            plan = plan.stubbing(finding.stub for finding in findings)
            yield findings


def rest_as_recovered(
    search: ModuleSearch, recovery: Recovery, plan: ModulePlan
) -> ExportResult | None:
    """The passing result of ``plan``, if the recovered program can show it.

    It saves a round, and never finds a fault: whatever goes wrong here may be the
    doing of a stand-in, or of the half of a ``forward`` that was traced.
    """
    context, stand_ins = search.context, recovery.stand_ins.made
    options, request = context.options, search.request
    program = recovery.program and context.target.adopt(recovery.program, request)
    if not program or {each.path for each in stand_ins} != plan.stubs:
        return None
    if options.rewrites_graph or not (options.check and context.has_data):
        return None
    # A stand-in's constant size may be one that should have been dynamic.
    if has_custom_axes(request) or context.eager_run.is_stateful:
        return None
    search.listen(Progress(f"Running {plan}"))
    try:
        with LoadedProgram(context, request, program) as loaded:
            run = RecoveredRun(search, stand_ins, loaded)
            differences = run.check()
    except Exception:
        return None
    executed, observer = run.executed, ExportObserver(context.paths)
    result = ExportResult(request, observer, differences=differences, plan=plan)
    search.show(result, executed, str(plan))
    if untested := tuple(p for p in search.call_order if p in run.untested):
        alone = search.export(ModulePlan(untested, plan.stubs))
        if alone is None or alone.failed or alone.executed is None:
            return None
        executed |= alone.executed
    return replace(result, executed=executed)
