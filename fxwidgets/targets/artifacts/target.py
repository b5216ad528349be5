"""The target that exports nothing: its program is a file."""

from collections.abc import Sequence

from torch import nn

from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Capture, Target
from fxwidgets.eager.declarations import Specification
from fxwidgets.targets.artifacts.artifact import Artifact
from fxwidgets.targets.artifacts.axes import FileAxes
from fxwidgets.targets.artifacts.inputs import check_inputs
from fxwidgets.targets.artifacts.program import ArtifactProgram
from fxwidgets.targets.onnx.torch_script import OnnxTorchScript
from fxwidgets.values.inputs import InputSet


class ArtifactTarget(Target):
    name = "artifact"
    writes_weights = False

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
        return ArtifactProgram(self._file, request)
