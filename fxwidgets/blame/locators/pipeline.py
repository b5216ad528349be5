"""The control experiment: whether the export fails in the same way for any model."""

import torch
from torch import nn

from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.blame.symptoms import fails_alike
from fxwidgets.checking.check import export_and_check
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import ExportRequest
from fxwidgets.eager.shape_specs import Axes
from fxwidgets.faults import catalogue
from fxwidgets.values.inputs import InputSet


class _Negation(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.neg()


class _Exponential(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.exp()


def broken_pipeline(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """Models of one operator fail as this one does. Either operator may be faulty."""
    request = result.request
    has_two_sizes = any(request.axes) and len(request.input_sets) > 1
    sizes = (2, 3) if has_two_sizes else (2,)
    input_sets = {
        index: InputSet((torch.linspace(-1, 2, 4 * size).view(size, 4),), {})
        for index, size in enumerate(sizes)
    }
    axes: Axes = [(0,) if any(request.axes) else ()]
    for model in (_Negation().eval(), _Exponential().eval()):
        control = export_and_check(
            search.context, ExportRequest.dynamic(model, input_sets, axes)
        )
        if not fails_alike(result, control):
            return []
    is_static = control.error is not None and control.failed_set not in (
        None,
        control.request.example,
    )
    fault = catalogue.STATIC_PIPELINE if is_static else catalogue.BROKEN_PIPELINE
    evidence = "It fails in the same way on `x.neg()` and on `x.exp()`."
    fault = fault.format(failure=result.failure)
    return [search.finding(fault, evidence, error=result.error)]
