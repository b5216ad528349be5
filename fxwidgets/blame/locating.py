"""The culprits behind one failed export: by its evidence, or else by a search."""

from collections.abc import Sequence

from fxwidgets.blame.direct import deepest_failing, failing_alone
from fxwidgets.blame.locators import (
    boundary,
    divergence,
    exceptions,
    guards,
    python_effects,
)
from fxwidgets.blame.module_search import Finding, Locator, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import ModulePlan
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.faults import catalogue
from fxwidgets.records.report import Outcome

# The target's own locators run between these. The first that finds anything counts.
_BEFORE_TARGETS: dict[Outcome, Sequence[Locator]] = {
    Outcome.EXPORT_FAILED: (boundary.unregistered_inputs, boundary.cyclic_modules),
    Outcome.RUN_FAILED: (
        boundary.static_by_option,
        guards.broken_guard,
        guards.broken_assertion,
    ),
    Outcome.MISMATCH: (boundary.dropped_update,),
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
    """What the failure itself points to."""
    is_whole = result.executed is None
    outcome = result.outcome
    for locator in (
        *_BEFORE_TARGETS[outcome],
        *search.context.target.locators(outcome),
        *_AFTER_TARGETS[outcome],
    ):
        # A harness has an edge of its own, which is never at fault.
        if is_whole or locator.__module__ != boundary.__name__:
            with search.context.diagnostics.surviving(
                f"following the lead {locator.__name__}"
            ):
                if findings := locator(search, result):
                    return findings
    return []


def by_search(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """Go down the calls, to the deepest module that fails alone as the model does."""
    if result.executed is None:
        if broken := _broken_exporter(search):
            return broken
        if not search.takes_harnesses:
            return deepest_failing(search, result)
        flat = search.export(result.plan)
        if flat is None or flat.outcome != result.outcome:
            return [_unexplained(search, result, is_edge=flat is not None)]
        result = flat
    plan, outcome = result.plan, result.outcome
    deepest, visited = result, {*plan.roots}
    while len(deepest.plan.roots) == 1:
        callees = [c for c in search.callees[deepest.plan.roots[0]] if c not in visited]
        visited.update(callees)
        deeper = search.first_failing(callees, plan, outcome)
        if deeper is None or len(deeper.plan.roots) > 1:
            break
        deepest = deeper
    path = deepest.plan.roots[0]
    if path in plan.stubs:
        return []
    return (deepest is not result and by_evidence(search, deepest)) or _searched(
        search, deepest, path
    )


def _searched(search: ModuleSearch, alone: ExportResult, path: str) -> list[Finding]:
    if alone.failed_set is not None:
        return python_effects.explain(search, alone, path, alone.failed_set)
    if found := search.find_operators(alone, path):
        return found
    return [failing_alone(search, path, alone)]


def _broken_exporter(search: ModuleSearch) -> list[Finding]:
    control = search.control(in_harness=False)
    if control.error is None:
        return []
    fault = catalogue.BROKEN_PIPELINE.format(error=summary(root_cause(control.error)))
    found = search.culprit(
        fault, "It fails on `nn.Identity()` too.", error=control.error
    )
    return [Finding(found, None)]


def _unexplained(
    search: ModuleSearch, result: ExportResult, *, is_edge: bool
) -> Finding:
    fault, evidence = catalogue.UNEXPLAINED, "No module could be tested alone."
    if is_edge:
        fault = catalogue.FAILS_AT_BOUNDARY
        evidence = "The same code exports when it takes and returns flat tensors."
    fault, module = fault.format(failure=result.failure), "" if is_edge else None
    return Finding(search.culprit(fault, evidence, module, error=result.error), None)


def in_later_instances(
    search: ModuleSearch, plan: ModulePlan, finding: Finding
) -> list[Finding]:
    """The same fault in later instances of the class, up to the first healthy one.

    Exporting each alone costs far less than a round for each.
    """
    path, order = finding.culprit.module, search.call_order
    if path not in order or path != finding.stub or finding.culprit.node:
        return []
    cls = type(search.modules[path])
    later = [
        other
        for other in order[order.index(path) + 1 :]
        if type(search.modules[other]) is cls and other not in plan.stubs
    ]
    recording = (
        search.record(ModulePlan(tuple(later), plan.stubs)) if len(later) > 1 else None
    )
    findings: list[Finding] = []
    for other in later if recording else ():
        alone = search.export(ModulePlan((other,), plan.stubs), recording)
        found = by_evidence(search, alone) if alone and alone.failed else []
        same = [
            f
            for f in found
            if f.stub == other and f.culprit.line == finding.culprit.line
        ]
        if not same:
            break
        findings += same
    return findings
