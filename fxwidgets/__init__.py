"""See whether a PyTorch model exports, and which line is at fault if it does not.

>>> import torch
>>> from fxwidgets import explore
>>> explore(torch.nn.Linear(4, 2), torch.ones(3, 4), progress=False).outcome == "ok"
True
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fxwidgets.eager.trace import record_calls, trace_modules
    from fxwidgets.passes.analysis import Analysis, OperatorCounts
    from fxwidgets.passes.runner import run_passes
    from fxwidgets.passes.transform import Transform
    from fxwidgets.records.report import Report
    from fxwidgets.reports.comparison import compare_reports
    from fxwidgets.reports.file_format import load_report
    from fxwidgets.run import explore
    from fxwidgets.standalone.minimize import minimize
    from fxwidgets.standalone.recording import diff_graphs, record_passes
    from fxwidgets.standalone.scaling import profile_scaling
    from fxwidgets.targets.onnx.analysis import UntranslatableOperators
    from fxwidgets.widgets.explorer import ExportExplorer
    from fxwidgets.widgets.views import BisectionView, GraphView, ModuleView, PassView

__all__ = [
    "Analysis",
    "BisectionView",
    "ExportExplorer",
    "GraphView",
    "ModuleView",
    "OperatorCounts",
    "PassView",
    "Report",
    "Transform",
    "UntranslatableOperators",
    "compare_reports",
    "diff_graphs",
    "explore",
    "load_report",
    "minimize",
    "profile_scaling",
    "record_calls",
    "record_passes",
    "run_passes",
    "trace_modules",
]

# Names load on first use, so that reading a saved report never waits for torch and a
# script that calls explore() never loads the widget libraries.
_HOMES = {
    "Analysis": "passes.analysis",
    "BisectionView": "widgets.views",
    "ExportExplorer": "widgets.explorer",
    "GraphView": "widgets.views",
    "ModuleView": "widgets.views",
    "OperatorCounts": "passes.analysis",
    "PassView": "widgets.views",
    "Report": "records.report",
    "Transform": "passes.transform",
    "UntranslatableOperators": "targets.onnx.analysis",
    "compare_reports": "reports.comparison",
    "diff_graphs": "standalone.recording",
    "explore": "run",
    "load_report": "reports.file_format",
    "minimize": "standalone.minimize",
    "profile_scaling": "standalone.scaling",
    "record_calls": "eager.trace",
    "record_passes": "standalone.recording",
    "run_passes": "passes.runner",
    "trace_modules": "eager.trace",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
