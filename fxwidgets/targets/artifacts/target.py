"""The target that exports nothing: its program is a file."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from fxwidgets.blame.module_search import Locator
from fxwidgets.checking.export_script.axes import ScriptAxes
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Capture, Target
from fxwidgets.compat.pass_seams import Seam, SeamKind
from fxwidgets.eager.declarations import Specification
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.passes.pipelines import Pipeline
from fxwidgets.records.report import Outcome
from fxwidgets.targets.artifacts.artifact import Artifact
from fxwidgets.targets.artifacts.axes import FileAxes
from fxwidgets.targets.artifacts.blame.locators import raising_nodes, wrong_modules
from fxwidgets.targets.artifacts.inputs import InputBinding, check_inputs
from fxwidgets.targets.artifacts.program import ArtifactProgram
from fxwidgets.targets.onnx.pipelines import ONNX
from fxwidgets.targets.onnx.torch_script import OnnxTorchScript
from fxwidgets.values.inputs import InputSet

_LOCATORS: Mapping[Outcome, Sequence[Locator]] = {
    Outcome.RUN_FAILED: (raising_nodes,),
    Outcome.MISMATCH: (wrong_modules,),
}


def read_graph(artifact: Artifact) -> Any:
    """Gives the graph that the file holds. The recorder sees this as the only pass."""
    return artifact.raw


class ArtifactTarget(Target):
    name = "artifact"
    writes_weights = False
    pipelines = (
        Pipeline(
            name,
            [Seam(__name__, "read_graph", "the file", SeamKind.TRACER)],
            ONNX.formats,
        ),
    )

    def __init__(self, artifact: Artifact) -> None:
        self._file = artifact
        self.artifact = self.title = artifact.path.name
        self.packages = artifact.packages
        traced = OnnxTorchScript.capture
        self.capture = traced if artifact.is_traced else Capture(runs_forward=False)

    def check_inputs(self, model: nn.Module, input_sets: Sequence[InputSet]) -> None:
        check_inputs(self._file, model, input_sets)

    def specification(self) -> Specification:
        return FileAxes(self._file)

    def export(self, request: ExportRequest) -> Program:
        if self._file.graph:
            read_graph(self._file)
        return ArtifactProgram(self._file, request)

    def locators(self, outcome: Outcome) -> Sequence[Locator]:
        return _LOCATORS.get(outcome, ())

    def export_source(self, script: Script, axes: ScriptAxes) -> list[str]:
        return [f"return {script.source(self._file.path)}  # Nothing is exported."]

    def load_source(self, script: Script, request: ExportRequest) -> str:
        self._file.define_run_file(script)
        binding = InputBinding(self._file, request.module, request.example_inputs)
        inputs = binding.source(script, request.example_inputs)
        return f"lambda *args, **kwargs: run_file(program, {inputs})"
