"""ONNX through TorchScript's tracer: ``torch.onnx.export(dynamo=False)``."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.fx import Node

from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Capture
from fxwidgets.compat.capture import script_log_silenced
from fxwidgets.compat.patching import patch, patch_scope
from fxwidgets.compat.pytrees import (
    IMPORT_TREE_LEAVES,
    leaves,
    untraceable,
    with_leaves,
)
from fxwidgets.eager.models import FunctionModule
from fxwidgets.eager.shape_specs import given_axes, tensors_of
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.targets.onnx.base import OnnxTarget
from fxwidgets.targets.onnx.pipelines import TORCHSCRIPT
from fxwidgets.targets.onnx.program import OnnxProgram, input_names
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import size_in_bytes

_IN_MEMORY_BYTES = 1 << 30  # Past 2 GB the exporter needs a folder for the weights.


_SCRIPT = """\
def tensors(args, kwargs):
    leaves = tree_leaves((args, kwargs))
    return {f"in{i}": t for i, t in enumerate(leaves) if isinstance(t, torch.Tensor)}

def exported(*args, **kwargs):
    given = tensors(args, kwargs)
    feeds = {each.name: given[each.name].numpy() for each in session.get_inputs()}
    return [torch.from_numpy(array) for array in session.run(None, feeds)]

example, file = tensors(args, kwargs), io.BytesIO()
EXPORT
session = onnxruntime.InferenceSession(file.getvalue())"""


@contextmanager
def _as_if_traced() -> Iterator[None]:
    with patch_scope():
        patch(torch.jit, "is_tracing", lambda _: lambda: True)
        patch(torch.onnx, "is_in_onnx_export", lambda _: lambda: True)
        yield


class OnnxTorchScript(OnnxTarget):
    name = "torch_script"
    title = "TorchScript's ONNX exporter"
    capture = Capture(
        flags=_as_if_traced,
        rejected=untraceable,
        takes_pytrees=False,
        symbolic=False,
        runs_forward=False,
        needs_data=True,
        loses_view_writes=True,
    )
    pipelines = (TORCHSCRIPT,)

    def export(self, request: ExportRequest) -> Program:
        example, options = request.sample.copy(), dict(self.options)
        model = _traced(request.module, example, request.dynamic_shapes, options)
        return OnnxProgram(model, request, self.options.get("input_names"))

    def advice(self, fault: Fault, node: Node | None) -> str | None:
        if fault.details.get("is_cache"):
            return 'Pass `use_cache=False`, or use `exporter="onnx_dynamo"`.'
        if fault in (catalogue.INPUT_CLASS, catalogue.OUTPUT_CLASS):
            return "Use tensors in tuples, lists, dicts or named tuples."
        return None

    def script(self, script: Script) -> str:
        script.imports.update(["import io", "import onnxruntime", IMPORT_TREE_LEAVES])
        ours = {"input_names", "dynamic_axes", "f"}
        export = script.call(
            "torch.onnx.export",
            *("module", "args", "file", "kwargs=kwargs", "dynamo=False"),
            "input_names=list(example)",
            "dynamic_axes={name: list(range(t.dim())) for name, t in example.items()}",
            options={k: v for k, v in self.options.items() if k not in ours},
        )
        return _SCRIPT.replace("EXPORT", export)


def _traced(
    module: nn.Module, example: InputSet, dynamic_shapes: Any, options: dict[str, Any]
) -> Any:
    """The ``onnx.ModelProto`` of a trace on the example."""
    import onnx

    if refused := untraceable(example[:]):
        raise TypeError(f"The tracer cannot take a {type(refused[0]).__name__}.")
    parts = leaves(example[:])
    tensors = tuple(part for part in parts if isinstance(part, torch.Tensor))

    # The tracer would turn flags and numbers into tensors, and lose keywords' names.
    def forward(*traced: torch.Tensor) -> Any:
        rest = iter(traced)
        filled = (next(rest) if isinstance(p, torch.Tensor) else p for p in parts)
        positional, keywords = with_leaves(example[:], filled)
        return module(*positional, **keywords)

    names = input_names(module, example, options.pop("input_names", None))
    axes = given_axes(module, example, dynamic_shapes)
    by_tensor = dict(zip(map(id, tensors_of(example)), axes, strict=True))
    is_training = any(part.training for part in module.modules())
    modes = torch.onnx.TrainingMode
    defaults = {
        "dynamic_axes": {
            name: {axis: f"{name}_{axis}" for axis in by_tensor[id(tensor)]}
            for name, tensor in zip(names, tensors, strict=True)
        },
        # EVAL would switch the model to eval mode, and TRAIN all of it to training.
        "training": modes.PRESERVE if is_training else modes.EVAL,
        "do_constant_folding": not is_training,
        "verbose": True,  # Otherwise nodes carry no source lines.
    }
    options = defaults | options | {"dynamo": False, "input_names": names}
    flat = FunctionModule(forward, module)
    with tempfile.TemporaryDirectory(prefix="fxwidgets-") as folder:
        is_small = size_in_bytes([*module.parameters()]) < _IN_MEMORY_BYTES
        default = io.BytesIO() if is_small else Path(folder, "model.onnx")
        file = options.pop("f", default)
        with script_log_silenced():
            torch.onnx.export(flat, tensors, file, **options)
        if isinstance(file, io.BytesIO):
            return onnx.load_model_from_string(file.getvalue())
        return onnx.load(file)
