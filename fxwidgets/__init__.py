"""See whether a PyTorch model exports, and which line is at fault if it does not.

>>> import torch
>>> from fxwidgets import explore
>>> explore(torch.nn.Linear(4, 2), torch.ones(3, 4), progress=False).outcome == "ok"
True
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fxwidgets.eager.recorded_calls import record_calls as record_calls
    from fxwidgets.eager.trace import trace_modules as trace_modules
    from fxwidgets.passes.analysis import Analysis as Analysis
    from fxwidgets.passes.analysis import OperatorCounts as OperatorCounts
    from fxwidgets.passes.runner import run_passes as run_passes
    from fxwidgets.passes.transform import Transform as Transform
    from fxwidgets.records.report import Report as Report
    from fxwidgets.repairing.repair import repair as repair
    from fxwidgets.reports.comparison import compare_reports as compare_reports
    from fxwidgets.reports.file_format import load_report as load_report
    from fxwidgets.run import explore as explore
    from fxwidgets.standalone.minimize import minimize as minimize
    from fxwidgets.standalone.recording import diff_graphs as diff_graphs
    from fxwidgets.standalone.recording import record_passes as record_passes
    from fxwidgets.standalone.scaling import profile_scaling as profile_scaling
    from fxwidgets.targets.onnx.analysis import (
        UntranslatableOperators as UntranslatableOperators,
    )
    from fxwidgets.widgets.explorer import ExportExplorer as ExportExplorer
    from fxwidgets.widgets.views import BisectionView as BisectionView
    from fxwidgets.widgets.views import GraphView as GraphView
    from fxwidgets.widgets.views import ModuleView as ModuleView
    from fxwidgets.widgets.views import PassView as PassView
else:
    # Names load on first use, so that reading a saved report never waits for torch and
    # a script that calls explore() never loads the widget libraries.
    _EXPORTS = {
        "eager.recorded_calls": ["record_calls"],
        "eager.trace": ["trace_modules"],
        "passes.analysis": ["Analysis", "OperatorCounts"],
        "passes.runner": ["run_passes"],
        "passes.transform": ["Transform"],
        "records.report": ["Report"],
        "repairing.repair": ["repair"],
        "reports.comparison": ["compare_reports"],
        "reports.file_format": ["load_report"],
        "run": ["explore"],
        "standalone.minimize": ["minimize"],
        "standalone.recording": ["diff_graphs", "record_passes"],
        "standalone.scaling": ["profile_scaling"],
        "targets.onnx.analysis": ["UntranslatableOperators"],
        "widgets.explorer": ["ExportExplorer"],
        "widgets.views": ["BisectionView", "GraphView", "ModuleView", "PassView"],
    }
    __all__ = sorted(name for names in _EXPORTS.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
