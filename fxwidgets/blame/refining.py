"""Experiments for a culprit whose module is known, but not its line or its kind."""

from dataclasses import replace

import torch

from fxwidgets.blame.constructs import DECISIVE, Construct, constructs_at
from fxwidgets.blame.line_traces import Line
from fxwidgets.blame.locators.boundary import definition
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.blame.prefixes import guilty_line
from fxwidgets.blame.traced_sizes import frozen_size, size_as_tensor
from fxwidgets.checking.check import export_and_check
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import ExportRequest, ModulePlan
from fxwidgets.compat.stacks import location
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit, reworded, with_location
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.report import Outcome

# Kinds that are read from an error or an operator, which may be only a consequence.
_SYMPTOMS = (
    *(Kind.ESCAPE, Kind.VALUE_AS_SIZE, Kind.DATA_DEPENDENT_SIZE, Kind.NO_FAKE_KERNEL),
    *(Kind.NO_TRANSLATION, Kind.OPERATOR_CRASH),
)


def refined(search: ModuleSearch, result: ExportResult, finding: Finding) -> Finding:
    found = finding.culprit
    if found.module not in search.modules or found.pass_name:
        return finding
    with search.context.diagnostics.surviving("looking for a culprit's line and kind"):
        if found.kind == Kind.OTHER or _is_symptom(found):
            found = _by_construct(search, result, found)
        # A traceback's line may only have been handed the value that is at fault.
        is_in_doubt = found.line is None or _may_be_a_consequence(search, result)
        if found.kind == Kind.OTHER or (is_in_doubt and _is_symptom(found)):
            found = _with_line(search, result, found)
        if found.kind == Kind.OTHER and search.context.target.capture.freezes_values:
            found = _by_traced_sizes(search, result, found)
        if found.kind == Kind.OTHER and found.line is None:
            found = _by_any_construct(search, result, found)
        if found.kind == Kind.OTHER and found.exception is not None:
            found = _by_settings(search, result, found)
    return replace(finding, culprit=found)


def _is_symptom(found: Culprit) -> bool:
    is_at_node = found.kind == Kind.SPECIALISED and found.node is not None
    return found.kind in _SYMPTOMS or is_at_node


def _may_be_a_consequence(search: ModuleSearch, result: ExportResult) -> bool:
    """A runtime may refuse a sound node for a shape that the trace froze earlier."""
    is_traced = search.context.target.capture.freezes_values
    return is_traced and result.outcome == Outcome.RUN_FAILED


def _with_line(search: ModuleSearch, result: ExportResult, found: Culprit) -> Culprit:
    assert found.module is not None
    guilty = guilty_line(search, found.module, result.plan.stubs)
    if guilty is None or (guilty.location.file, guilty.location.line) == (
        found.file,
        found.line,
    ):
        return found
    if found.line is not None and found.kind != Kind.OTHER:  # Its operator is innocent.
        fault = catalogue.WRONG_ONCE_EXPORTED.format(failure=result.failure)
        found = culprit(fault, module=found.module, error=found.exception)
    found = with_location(found, guilty.location)
    if guilty.forks:
        evidence = "After this line, the export runs other lines than eager mode does."
        return reworded(found, catalogue.EXPORT_ONLY_BRANCH, evidence=evidence)
    evidence = (
        "It fails in this way once it is exported up to this line, and no sooner."
    )
    found = _by_construct(search, result, replace(found, evidence=evidence))
    if found.kind == Kind.OTHER and guilty.earlier:
        evidence = (
            "Exported up to this line, it fails. Up to the one before, it passes."
        )
        earlier = replace(with_location(found, guilty.earlier), evidence=evidence)
        if (earlier := _by_construct(search, result, earlier)).kind != Kind.OTHER:
            return earlier
    return found


def _by_construct(
    search: ModuleSearch, result: ExportResult, found: Culprit
) -> Culprit:
    assert found.module is not None
    is_stock = definition(search.modules[found.module]) is None
    line = (found.file, found.line) if found.file and found.line else None
    if line is None and not is_stock:
        return found
    fitting = _constructs(search, found, None if is_stock else line)
    return _as(search, result, found, fitting[0].fault) if fitting else found


def _by_any_construct(
    search: ModuleSearch, result: ExportResult, found: Culprit
) -> Culprit:
    """A line from eager mode alone, for an exporter that cannot export prefixes."""
    fitting = [each for each in _constructs(search, found, None) if each.line]
    if not fitting or (line := fitting[0].line) is None:
        return found
    evidence = (
        f"{found.evidence} No export could show the line. This is its first that "
        "does so in eager mode."
    )
    found = replace(with_location(found, location(*line)), evidence=evidence)
    return _as(search, result, found, fitting[0].fault)


def _by_traced_sizes(
    search: ModuleSearch, result: ExportResult, found: Culprit
) -> Culprit:
    assert found.module is not None
    shown = size_as_tensor(search, found.module, found.exception)
    evidence = "Given its sizes as tensors, it goes wrong in eager mode too."
    if shown is None:
        line = (found.file, found.line) if found.file and found.line else None
        shown = frozen_size(search, found.module, line)
        evidence = "This line reads a size into Python, and the value differs by input."
    if shown is None:
        return found
    found = with_location(found, location(*shown.line) if shown.line else None)
    return _as(search, result, replace(found, evidence=evidence), shown.fault)


def _constructs(
    search: ModuleSearch, found: Culprit, line: Line | None
) -> list[Construct]:
    assert found.module is not None
    with search.context.patched():
        given = search.request.example_inputs
        seen = constructs_at(search.runner, given, found.module, line)
    return [each for each in seen if _fits(search, found, each.fault)]


def _as(
    search: ModuleSearch, result: ExportResult, found: Culprit, fault: Fault
) -> Culprit:
    fault = fault.format(failure=_failure(result, found))
    return reworded(found, fault, search.context.target)


def _fits(search: ModuleSearch, found: Culprit, fault: Fault) -> bool:
    if fault == catalogue.WRONG_SYMBOLIC:  # Only TorchScript's exporter calls it.
        is_traced = search.context.target.capture.freezes_values
        return found.kind == Kind.OTHER and is_traced and found.exception is None
    if fault == catalogue.UNTRACKED_ALIAS and found.kind == Kind.ESCAPE:
        return fault.details["name"] == "copy"  # `x.data.numpy()` does escape.
    if fault == catalogue.UNTRACKED_ALIAS and found.kind == Kind.SPECIALISED:
        return True  # A trace keeps the alias as a constant, with the example's sizes.
    return found.kind == Kind.OTHER or fault in DECISIVE


def _failure(result: ExportResult, found: Culprit) -> str:
    if found.exception is not None:
        return summary(root_cause(found.exception))
    return str(found.difference or result.failure)


def _by_settings(search: ModuleSearch, result: ExportResult, found: Culprit) -> Culprit:
    """Export the module with one setting changed, to see what its failure needs."""
    assert found.module is not None
    plan = ModulePlan((found.module,), result.plan.stubs)
    alone = search.export(plan)
    if alone is None or not alone.failed:  # It needs what comes before it.
        alone = search.export(plan := result.plan)
    if alone is None or alone.outcome != Outcome.EXPORT_FAILED:
        return found
    if torch.is_grad_enabled() and _passes_without_grad(search, plan):
        fault = catalogue.ONLY_WITHOUT_GRAD
    elif any(alone.request.axes) and _passes_if_static(search, alone.request):
        fault = catalogue.ONLY_STATIC
    else:
        return found
    evidence = f"{found.evidence} With that one change, it exports and agrees."
    return _as(search, result, replace(found, evidence=evidence), fault)


def _passes_without_grad(search: ModuleSearch, plan: ModulePlan) -> bool:
    with torch.no_grad():
        result = search.export(plan, detail="with autograd off")
    return result is not None and not result.failed


def _passes_if_static(search: ModuleSearch, request: ExportRequest) -> bool:
    only = {request.example: request.example_inputs}
    static = replace(
        request, input_sets=only, axes=[() for _ in request.axes], dynamic_shapes=None
    )
    return not export_and_check(search.context, static).failed
