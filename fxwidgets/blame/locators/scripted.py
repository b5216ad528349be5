"""Failures of TorchScript modules, which run no Python and have no visible calls."""

import warnings

import torch
from torch import nn

from fxwidgets.blame.locators.exceptions import located
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.export import ExportResult, export
from fxwidgets.checking.request import ExportRequest
from fxwidgets.eager.places import place_of_error
from fxwidgets.faults import catalogue
from fxwidgets.values.inputs import InputSet


def refused_script(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The exporter takes no TorchScript module, as the model or inside it."""
    place = result.error and place_of_error(result.error, search.context.paths)
    path = place.modules[0] if place else ""
    module = search.modules[path]
    if not isinstance(module, torch.jit.ScriptModule):
        return []
    x = torch.ones(2)
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated.
        if isinstance(module, torch.jit.TracedModule):  # type: ignore[attr-defined]
            control = torch.jit.trace(nn.Tanh(), x)
        else:
            control = torch.jit.script(nn.Tanh())
    control = nn.Sequential(control) if path else control
    request = ExportRequest.static(control.eval(), InputSet((x,), {}))
    if export(search.context, request).error is None:
        return []
    fault = catalogue.SCRIPTED_PART if path else catalogue.SCRIPTED_MODEL
    fault = fault.format(exporter=search.context.target.title)
    evidence = "It fails on `nn.Tanh()` in TorchScript too."
    if place and path:
        return located(search, result, place, fault, evidence)
    return [search.finding(fault, evidence, "", error=result.error)]


def inside_script(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The whole model is TorchScript, so no part of it can be tried alone."""
    if not isinstance(search.runner.model, torch.jit.ScriptModule):
        return []
    fault = catalogue.INSIDE_SCRIPT.format(failure=result.failure)
    evidence = "No module could be tested alone."
    return [search.finding(fault, evidence, "", error=result.error)]
