"""Locating the culprits of one failed export, from its evidence or by a search."""

from collections.abc import Sequence
from dataclasses import replace

from fxwidgets.blame.harness import names_harness
from fxwidgets.blame.locators import (
    boundary,
    divergence,
    exceptions,
    fast_paths,
    guards,
    pipeline,
    python_effects,
    scripted,
    weights,
)
from fxwidgets.blame.module_search import Finding, Locator, ModuleSearch
from fxwidgets.blame.recording import ReplayedCall
from fxwidgets.blame.refining import refined
from fxwidgets.checking.check import export_and_check
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import ExportRequest, ModulePlan
from fxwidgets.faults import catalogue
from fxwidgets.records.events import Progress
from fxwidgets.records.report import Outcome
from fxwidgets.values.inputs import InputSet

# The target's own locators run between these. The first to find a culprit wins.
_BEFORE_TARGETS: dict[Outcome, Sequence[Locator]] = {
    Outcome.EXPORT_FAILED: (
        scripted.refused_script,
        boundary.unregistered_inputs,
        boundary.cyclic_modules,
    ),
    Outcome.RUN_FAILED: (
        boundary.static_by_option,
        guards.broken_guard,
        guards.broken_assertion,
    ),
    Outcome.MISMATCH: (
        boundary.dropped_update,
        weights.changed_by_export,
        fast_paths.eager_fast_path,
    ),
}
_AFTER_TARGETS: dict[Outcome, Sequence[Locator]] = {
    Outcome.EXPORT_FAILED: (
        exceptions.raised_in_model,
        guards.broken_guard,
        boundary.unregistered_outputs,
        exceptions.raised_at_node,
    ),
    Outcome.RUN_FAILED: (exceptions.raised_in_model, exceptions.raised_at_node),
    Outcome.MISMATCH: (divergence.first_divergence,),
}


def by_evidence(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The culprits that the exception, the guards or the differences point to."""
    outcome, is_whole = result.outcome, result.executed is None
    surviving = search.context.diagnostics.surviving
    is_control_first = is_whole and _runs_other_code(search)
    for locator in (
        *[pipeline.broken_pipeline] * is_control_first,
        *_BEFORE_TARGETS[outcome],
        *search.context.target.locators(outcome),
        *_AFTER_TARGETS[outcome],
    ):
        # A harness's inputs and outputs are not the model's, so are never at fault.
        if is_whole or locator.__module__ != boundary.__name__:
            with surviving(f"running the locator {locator.__name__}"):
                if findings := locator(search, result):
                    return [refined(search, result, each) for each in findings]
    return []


def _runs_other_code(search: ModuleSearch) -> bool:
    """Whether more than a stock export runs, which could mislead the evidence."""
    return search.context.may_alter_model or search.context.options.rewrites_graph


def by_search(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """Find the deepest module that fails alone, once the exporter is ruled out."""
    if result.executed is not None:
        return _descend(search, result, result.error)
    is_ruled_out = _runs_other_code(search)  # By `by_evidence`.
    if not is_ruled_out and (findings := pipeline.broken_pipeline(search, result)):
        return findings
    if not search.takes_harnesses:
        return scripted.inside_script(search, result) or without_harness(search, result)
    flat = search.export(result.plan)
    if flat and flat.outcome == result.outcome:
        return _descend(search, flat, result.error)
    fault, evidence = catalogue.UNEXPLAINED, "No module could be tested alone."
    if flat:
        fault = catalogue.FAILS_AT_BOUNDARY
        evidence = "The same code exports when it takes and returns flat tensors."
    fault = fault.format(failure=result.failure)
    return [search.finding(fault, evidence, "" if flat else None, error=result.error)]


def _descend(
    search: ModuleSearch, result: ExportResult, original: BaseException | None
) -> list[Finding]:
    """Bisect the callees of a failed harness's root, then theirs, and so on.

    Args:
        original: The error to quote in place of one that has the harness's names.
    """
    deepest, visited = result, {*result.plan.roots}
    while len(deepest.plan.roots) == 1:
        callees = [c for c in search.callees[deepest.plan.roots[0]] if c not in visited]
        visited.update(callees)
        deeper = search.first_failing(callees, result)
        if deeper is None or len(deeper.plan.roots) > 1:
            break
        deepest = deeper
    path = deepest.plan.roots[0]
    if path in result.plan.stubs:
        return []
    findings = [] if deepest is result else by_evidence(search, deepest)
    if names_harness(deepest.error) and type(original) is type(deepest.error):
        deepest = replace(deepest, error=original)
    return findings or [
        refined(search, deepest, each) for each in _explain(search, deepest, path)
    ]


def _explain(search: ModuleSearch, alone: ExportResult, path: str) -> list[Finding]:
    """Why the module at ``path`` fails alone, though none of its callees does."""
    if alone.failed_set is not None:
        return python_effects.explain(search, alone, path, alone.failed_set)
    return search.find_operators(alone, path) or [_fails_alone(search, alone, path)]


def _fails_alone(search: ModuleSearch, alone: ExportResult, path: str) -> Finding:
    evidence = "It fails when it is exported alone, and nothing that it calls does."
    fault = catalogue.FAILS_ALONE.format(failure=alone.failure)
    return search.finding(fault, evidence, path, stub=path, error=alone.error)


def without_harness(search: ModuleSearch, failed: ExportResult) -> list[Finding]:
    """The deepest modules that fail as the model did, each exported as it is.

    This is the search for an exporter that reads a module's source or signature.
    """
    visited, symptom = {""}, (failed.outcome, type(failed.error))

    def below(path: str, result: ExportResult) -> list[Finding]:
        findings = []
        for callee in search.callees[path]:
            alone = None if callee in visited else _export_first_call(search, callee)
            visited.add(callee)
            if alone and (alone.outcome, type(alone.error)) == symptom:
                findings += below(callee, alone)
        findings = findings or exceptions.raised_in_model(search, result)
        return findings or [_fails_alone(search, result, path)]

    return below("", failed)


def _export_first_call(search: ModuleSearch, path: str) -> ExportResult | None:
    """Export a module with the arguments of its first call, and static shapes."""
    plan, first = ModulePlan((path,)), ReplayedCall(path, path, 0)
    values = recording.values if (recording := search.record(plan)) else {}
    if (index := min((i for i in values if first in values[i]), default=None)) is None:
        return None
    example = InputSet(*values[index][first])
    request = ExportRequest.static(search.modules[path], example, index)
    search.listen(Progress(f"Exporting {path} alone", (path,)))
    result = export_and_check(search.context, request)
    search.show(result, [path], f"{path} alone")
    return replace(result, plan=plan, executed={path})


def in_later_instances(
    search: ModuleSearch, plan: ModulePlan, finding: Finding
) -> list[Finding]:
    """The same fault in later instances of the class, up to the first healthy one.

    Exporting each alone costs far less than a round for each.
    """
    path, order = finding.culprit.module, search.call_order
    if path not in order or path != finding.stub or finding.culprit.node:
        return []
    cls, line = type(search.modules[path]), finding.culprit.line
    rest = (p for p in order[order.index(path) + 1 :] if p not in plan.stubs)
    later = tuple(p for p in rest if type(search.modules[p]) is cls)
    recording = search.record(ModulePlan(later, plan.stubs)) if len(later) > 1 else None
    findings: list[Finding] = []
    for other in later if recording else ():
        alone = search.export(ModulePlan((other,), plan.stubs), recording)
        found = by_evidence(search, alone) if alone and alone.failed else []
        same = [f for f in found if f.stub == other and f.culprit.line == line]
        if not same:
            break
        findings += same
    return findings
