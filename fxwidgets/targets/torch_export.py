"""``torch.export``."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import torch
from torch.export import ExportedProgram

from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.export_script.axes import ScriptAxes
from fxwidgets.checking.programs import GraphProgram, Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Capture, Target, keywords_of
from fxwidgets.compat.dynamic_shapes import without_names
from fxwidgets.faults.scripts.writer import Script


class TorchExport(Target):
    name = "fx"
    title = "torch.export"
    whole_model_options = ("preserve_module_call_signature",)
    decomposes = True
    writes_weights = False

    def option_names(self) -> Collection[str]:
        return keywords_of(torch.export.export)

    def with_options(self, options: Mapping[str, Any]) -> Self:
        target = super().with_options(options)
        target.capture = Capture(runs_forward=not options.get("strict"))
        return target

    def export(self, request: ExportRequest) -> Program:
        args, kwargs = request.sample.copy()
        # It captures for other targets too, whose specifications may have names.
        given = {
            "dynamic_shapes": without_names(request.dynamic_shapes),
            **self.options,
        }
        return GraphProgram(torch.export.export(request.module, args, kwargs, **given))

    def adopt(self, raw: object, request: ExportRequest) -> Program | None:
        return GraphProgram(raw) if isinstance(raw, ExportedProgram) else None

    def find_operators(
        self, search: ModuleSearch, result: ExportResult
    ) -> list[Finding]:
        return []  # Its graph is what the node search would compare with.

    def script(self, script: Script) -> str:
        arguments = "module", "args", "kwargs", "dynamic_shapes=dynamic_shapes"
        call = script.call("torch.export.export", *arguments, options=self.options)
        return f"exported = {call}.module()"

    def export_source(self, script: Script, axes: ScriptAxes) -> list[str]:
        arguments = "model", "args", "kwargs", "dynamic_shapes=dynamic_shapes"
        call = script.call("torch.export.export", *arguments, options=self.options)
        return [axes.define_shapes(script), f"return {call}"]
