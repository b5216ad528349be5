"""A search with no harness, for an exporter that reads a module's source."""

from dataclasses import replace

from fxwidgets.blame.locators.exceptions import raised_in_model
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.blame.recording import ReplayedCall
from fxwidgets.checking.check import export_and_check
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import ExportRequest, ModulePlan
from fxwidgets.faults import catalogue
from fxwidgets.records.events import Progress
from fxwidgets.values.inputs import InputSet


def deepest_failing(search: ModuleSearch, failed: ExportResult) -> list[Finding]:
    """The deepest modules that fail alone, as they are, as the model did."""
    visited = {""}

    def below(path: str, result: ExportResult) -> list[Finding]:
        findings = []
        for callee in search.callees[path]:
            alone = None if callee in visited else _alone(search, callee)
            visited.add(callee)
            if alone and _is_alike(alone, failed):
                findings += below(callee, alone)
        return (
            findings
            or raised_in_model(search, result)
            or [failing_alone(search, path, result)]
        )

    return below("", failed)


def _alone(search: ModuleSearch, path: str) -> ExportResult | None:
    """Export a module's first call, with static shapes."""
    plan = ModulePlan((path,))
    recording = search.record(plan)
    first = ReplayedCall(path, path, 0)
    calls = (
        {i: v[first] for i, v in recording.values.items() if first in v}
        if recording
        else {}
    )
    if not calls:
        return None
    index = min(calls)
    example = InputSet(*calls[index])
    request = ExportRequest.static(search.modules[path], example, index)
    search.listen(Progress(f"Exporting {path} alone", (path,)))
    result = export_and_check(search.context, request)
    search.show(result, [path], f"{path} alone")
    return replace(result, plan=plan, executed={path})


def _is_alike(first: ExportResult, second: ExportResult) -> bool:
    return first.outcome == second.outcome and type(first.error) is type(second.error)


def failing_alone(search: ModuleSearch, path: str, result: ExportResult) -> Finding:
    evidence = "It fails when it is exported alone, and nothing that it calls does."
    fault = catalogue.FAILS_ALONE.format(failure=result.failure)
    return Finding(search.culprit(fault, evidence, path, error=result.error), path)
