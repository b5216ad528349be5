"""What the two ONNX exporters share."""

from collections.abc import Collection, Sequence

import torch

from fxwidgets.blame.module_search import Locator
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Target, keywords_of
from fxwidgets.records.report import Outcome
from fxwidgets.targets.onnx.locators import LOCATORS
from fxwidgets.targets.onnx.pipelines import is_onnx_model
from fxwidgets.targets.onnx.program import OnnxProgram


class OnnxTarget(Target):
    """An exporter behind ``torch.onnx.export``, whose models run in onnxruntime."""

    packages = ("onnx", "onnxscript", "onnxruntime")
    extra = "onnx"
    whole_model_options = ("f", "input_names", "output_names", "dynamic_axes")

    def option_names(self) -> Collection[str]:
        return keywords_of(torch.onnx.export)

    def adopt(self, raw: object, request: ExportRequest) -> Program | None:
        if not is_onnx_model(raw):
            return None
        return OnnxProgram(raw, request, self.options.get("input_names"))

    def locators(self, outcome: Outcome) -> Sequence[Locator]:
        return LOCATORS[outcome]
