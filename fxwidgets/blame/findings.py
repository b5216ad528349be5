"""The culprits behind one failed export: by its evidence, or else by a search."""

from collections.abc import Sequence

from fxwidgets.blame.case import Case, Finding, Lead
from fxwidgets.blame.direct import deepest_failing, failing_alone
from fxwidgets.blame.leads import (
    boundary,
    conduct,
    divergence,
    exceptions,
    guards,
)
from fxwidgets.checking.export import Attempt
from fxwidgets.checking.request import Scene
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.faults import catalogue
from fxwidgets.records.report import Outcome

# The target's own locators run between these. The first that finds anything counts.
_FIRST: dict[Outcome, Sequence[Lead]] = {
    Outcome.EXPORT_FAILED: (boundary.unregistered_inputs, boundary.cyclic_modules),
    Outcome.RUN_FAILED: (
        boundary.static_by_option,
        guards.broken_guard,
        guards.broken_assertion,
    ),
    Outcome.MISMATCH: (boundary.dropped_update,),
}
_LAST: dict[Outcome, Sequence[Lead]] = {
    Outcome.EXPORT_FAILED: (
        exceptions.raised_in_model,
        guards.broken_guard,
        boundary.unregistered_outputs,
        exceptions.raised_at_node,
    ),
    Outcome.RUN_FAILED: (exceptions.raised_in_model, exceptions.raised_at_node),
    Outcome.MISMATCH: (divergence.first_divergence,),
}


def by_evidence(case: Case, experiment: Attempt) -> list[Finding]:
    """What the failure itself points to."""
    is_whole = experiment.executed is None
    outcome = experiment.outcome
    for lead in (
        *_FIRST[outcome],
        *case.context.target.locators(outcome),
        *_LAST[outcome],
    ):
        # A harness has an edge of its own, which is never at fault.
        if is_whole or lead.__module__ != boundary.__name__:
            with case.context.diagnostics.surviving(
                f"following the lead {lead.__name__}"
            ):
                if findings := lead(case, experiment):
                    return findings
    return []


def by_search(case: Case, experiment: Attempt) -> list[Finding]:
    """Go down the calls, to the deepest module that fails alone as the model does."""
    if experiment.executed is None:
        if broken := _broken_exporter(case):
            return broken
        if not case.takes_harnesses:
            return deepest_failing(case, experiment)
        flat = case.experiment(experiment.scene)
        if flat is None or flat.outcome != experiment.outcome:
            return [_unexplained(case, experiment, is_edge=flat is not None)]
        experiment = flat
    scene, outcome = experiment.scene, experiment.outcome
    deepest, visited = experiment, {*scene.tops}
    while len(deepest.scene.tops) == 1:
        callees = [c for c in case.callees[deepest.scene.tops[0]] if c not in visited]
        visited.update(callees)
        deeper = case.first_failing(callees, scene, outcome)
        if deeper is None or len(deeper.scene.tops) > 1:
            break
        deepest = deeper
    path = deepest.scene.tops[0]
    if path in scene.cuts:
        return []
    return (deepest is not experiment and by_evidence(case, deepest)) or _searched(
        case, deepest, path
    )


def _searched(case: Case, alone: Attempt, path: str) -> list[Finding]:
    if alone.failed_set is not None:
        return conduct.explain(case, alone, path, alone.failed_set)
    if found := case.find_operators(alone, path):
        return found
    return [failing_alone(case, path, alone)]


def _broken_exporter(case: Case) -> list[Finding]:
    control = case.control(in_harness=False)
    if control.error is None:
        return []
    fault = catalogue.BROKEN_PIPELINE.format(error=summary(root_cause(control.error)))
    found = case.culprit(fault, "It fails on `nn.Identity()` too.", error=control.error)
    return [Finding(found, None)]


def _unexplained(case: Case, experiment: Attempt, *, is_edge: bool) -> Finding:
    fault, evidence = catalogue.UNEXPLAINED, "No module could be tested alone."
    if is_edge:
        fault = catalogue.FAILS_AT_BOUNDARY
        evidence = "The same code exports when it takes and returns flat tensors."
    fault, module = fault.format(failure=experiment.failure), "" if is_edge else None
    return Finding(case.culprit(fault, evidence, module, error=experiment.error), None)


def in_later_instances(case: Case, scene: Scene, finding: Finding) -> list[Finding]:
    """The same fault in later instances of the class, up to the first healthy one.

    Exporting each alone costs far less than a round for each.
    """
    path, order = finding.culprit.module, case.call_order
    if path not in order or path != finding.cut or finding.culprit.node:
        return []
    cls = type(case.modules[path])
    later = [
        other
        for other in order[order.index(path) + 1 :]
        if type(case.modules[other]) is cls and other not in scene.cuts
    ]
    recording = case.record(Scene(tuple(later), scene.cuts)) if len(later) > 1 else None
    findings: list[Finding] = []
    for other in later if recording else ():
        alone = case.experiment(Scene((other,), scene.cuts), recording)
        found = by_evidence(case, alone) if alone and alone.failed else []
        same = [
            f
            for f in found
            if f.cut == other and f.culprit.line == finding.culprit.line
        ]
        if not same:
            break
        findings += same
    return findings
