"""AOTInductor as a target."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from torch.export import ExportedProgram

from fxwidgets.blame.module_search import Finding, Locator, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.export_script.axes import ScriptAxes
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Target
from fxwidgets.compat import aoti
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.records.report import Outcome
from fxwidgets.records.temporary import temporary_folder
from fxwidgets.targets.aoti.locators import (
    LOCATORS,
    dynamic_int,
    lowered_operators,
    wrong_fusions,
)
from fxwidgets.targets.aoti.lowered import InductorGraph
from fxwidgets.targets.aoti.options import CONFIGS, PATH, check_options, has_own_pass
from fxwidgets.targets.aoti.program import AotiProgram
from fxwidgets.targets.inductor import INDUCTOR
from fxwidgets.targets.torch_export import TorchExport


class AotInductor(Target):
    """``torch.export``, then ``aoti_compile_and_package`` and ``aoti_load_package``."""

    name = "aoti"
    title = "AOTInductor"
    whole_model_options = (PATH, *TorchExport.whole_model_options)
    neutral_options = file_options = (PATH,)
    pipelines = (INDUCTOR,)
    writes_weights = False

    def option_names(self) -> Collection[str]:
        return [CONFIGS, PATH, *TorchExport().option_names()]

    def check_setup(self) -> None:
        check_options(self.options.get(CONFIGS), self.options.get(PATH))

    def with_options(self, options: Mapping[str, Any]) -> Self:
        target = super().with_options(options)
        target.capture = replace(target._capturer.capture, needs_data=True)
        target.writes_weights = has_own_pass(options.get(CONFIGS))
        return target

    @property
    def _capturer(self) -> TorchExport:
        own = {k: v for k, v in self.options.items() if k not in (CONFIGS, PATH)}
        return TorchExport().with_options(own)

    @property
    def _configs(self) -> Mapping[str, Any]:
        return self.options.get(CONFIGS) or {}

    @property
    def backend_title(self) -> str:
        return self.title

    def export(self, request: ExportRequest) -> Program:
        captured: ExportedProgram = self._capturer.export(request).raw
        with temporary_folder() as folder:
            path = self.options.get(PATH) or Path(folder, "model.pt2")
            aoti.compile_package(captured, path, self._configs, folder)
            return AotiProgram(aoti.load_package(path), captured)

    def earlier_stages(self) -> Sequence[Target]:
        return self._capturer, InductorLowering().with_options(self.options)

    def locators(self, outcome: Outcome) -> Sequence[Locator]:
        return LOCATORS[outcome]

    def find_operators(
        self, search: ModuleSearch, result: ExportResult
    ) -> list[Finding]:
        return (
            search.search_nodes(result)
            if result.error
            else wrong_fusions(search, result)
        )

    def adopt(self, raw: object, request: ExportRequest) -> Program | None:
        return AotiProgram(raw) if aoti.is_loaded_package(raw) else None

    def script(self, script: Script) -> str:
        return self._statements(script, "module", "exported =")

    def export_source(self, script: Script, axes: ScriptAxes) -> list[str]:
        return [
            axes.define_shapes(script),
            self._statements(script, "model", "return"),
        ]

    def load_source(self, script: Script, request: ExportRequest) -> str:
        return "program"

    def _statements(self, script: Script, module: str, ending: str) -> str:
        arguments = module, "args", "kwargs", "dynamic_shapes=dynamic_shapes"
        options = self._capturer.options
        capture = script.call("torch.export.export", *arguments, options=options)
        own = {k: v for k, v in self.options.items() if k not in options}
        package = script.call(aoti.COMPILE, "program", options=own)
        return f"program = {capture}\nfile = {package}\n{ending} {aoti.LOAD}(file)"


class InductorLowering(AotInductor):
    """All of AOTInductor but the C++ compile. Its scripts do compile."""

    title = "Inductor's lowering"

    @property
    def backend_title(self) -> str:
        return AotInductor.title

    def export(self, request: ExportRequest) -> Program:
        captured: ExportedProgram = self._capturer.export(request).raw
        with temporary_folder() as folder:
            return InductorGraph(*aoti.lower(captured, self._configs, folder))

    def locators(self, outcome: Outcome) -> Sequence[Locator]:
        return dynamic_int, lowered_operators

    def find_operators(
        self, search: ModuleSearch, result: ExportResult
    ) -> list[Finding]:
        return []  # Its locators have looked.
