"""ONNX through TorchScript's tracer: ``torch.onnx.export(dynamo=False)``."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.fx import Node

from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.export_script.axes import ScriptAxes
from fxwidgets.checking.export_script.source import keywords_in_order
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Capture, Remedy
from fxwidgets.compat.capture import script_log_silenced
from fxwidgets.compat.modules import AS_MODULE
from fxwidgets.compat.patching import patch, patch_scope
from fxwidgets.compat.pytrees import (
    IMPORT_PYTREE,
    leaves,
    untraceable,
    with_leaves,
)
from fxwidgets.eager.declarations import Specification, declared_name
from fxwidgets.eager.models import FunctionModule, is_training
from fxwidgets.eager.shape_specs import AxisNames, tensor_names
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.temporary import temporary_folder
from fxwidgets.targets.onnx.advice import tracer_advice
from fxwidgets.targets.onnx.base import OnnxTarget, named_by_runtime
from fxwidgets.targets.onnx.capture_advice import for_tracer
from fxwidgets.targets.onnx.dynamic_axes import AxesByName, without_negative_axes
from fxwidgets.targets.onnx.inputs import OnnxInputs, traced_inputs, with_defaults
from fxwidgets.targets.onnx.loader import onnx_function
from fxwidgets.targets.onnx.pipelines import TORCHSCRIPT
from fxwidgets.targets.onnx.program import OnnxProgram
from fxwidgets.targets.onnx.remedies import tracer_remedies
from fxwidgets.values.inputs import signature_of
from fxwidgets.values.nested import size_in_bytes

_IN_MEMORY_BYTES = 1 << 30  # Past 2 GB the exporter needs a folder for the weights.


_SCRIPT = """\
example = filter(torch.is_tensor, tree_leaves((args, kwargs)))
tensors, file = {{f"in{{i}}": t for i, t in enumerate(example)}}, io.BytesIO()
{export}
program = onnx.load_model_from_string(file.getvalue())
exported = {function}"""

_FLATTENED = '''\
def flattened(model, args, kwargs, traced):
    """A module of the leaves at the positions `traced`. The others stay constants."""
    leaves, structure = pytree.tree_flatten((args, kwargs))

    def forward(*tensors):
        given = dict(zip(traced, tensors))
        filled = [given.get(index, leaf) for index, leaf in enumerate(leaves)]
        args, kwargs = pytree.tree_unflatten(filled, structure)
        return model(*args, **kwargs)

    example = tuple(torch.as_tensor(leaves[index]) for index in traced)
    return as_module(forward, model), example'''


@contextmanager
def _as_if_traced() -> Iterator[None]:
    with patch_scope():
        patch(torch.jit, "is_tracing", lambda _: lambda: True)
        patch(torch.onnx, "is_in_onnx_export", lambda _: lambda: True)
        yield


class OnnxTorchScript(OnnxTarget):
    name = "torch_script"
    int8_quantizer = None
    title = "TorchScript's ONNX exporter"
    capture = Capture(
        flags=_as_if_traced,
        rejected=untraceable,
        takes_pytrees=False,
        symbolic=False,
        runs_forward=False,
        needs_data=True,
        freezes_values=True,
        loses_view_writes=True,
        has_control_flow=False,
    )
    pipelines = (TORCHSCRIPT,)
    file_options = ("f",)
    alternative = "onnx_dynamo"

    def export(self, request: ExportRequest) -> Program:
        if refused := untraceable(request.sample[:]):
            raise TypeError(f"The tracer cannot take a {type(refused[0]).__name__}.")
        inputs = self._inputs(request)
        module, args = _flat_call(request, inputs)
        options = self._all_options(request, inputs, _declared_names(request))
        # Otherwise nodes carry no source lines.
        return OnnxProgram(_exported(module, args, {"verbose": True} | options), inputs)

    def specification(self) -> Specification | None:
        return AxesByName(self.options) if self._has_dynamic_axes else None

    def _inputs(self, request: ExportRequest) -> OnnxInputs:
        names = self.options.get("input_names")
        return traced_inputs(request.module, request.sample, names, request.integers)

    def _all_options(
        self, request: ExportRequest, inputs: OnnxInputs, names: AxisNames
    ) -> dict[str, Any]:
        """The user's options, and ours for those that they left out."""
        in_model = dict(zip(inputs.own_names, inputs.names, strict=True))
        tensors = tensor_names(request.module, request.sample)
        axes: dict[str, dict[int, str]] = {}
        for (position, axis), name in names.items():
            if tensors[position] in in_model:  # Not if it is inside a refused object.
                axes.setdefault(in_model[tensors[position]], {})[axis] = name
        # Further ones name the weights.
        further = [*(self.options.get("input_names") or ())][len(inputs.names) :]
        options: dict[str, Any] = {"input_names": [*inputs.names, *further]}
        given = self.options.get("dynamic_axes")
        options["dynamic_axes"] = (
            axes if given is None else without_negative_axes(given)
        )
        if any(map(is_training, request.module.modules())):
            # EVAL would switch the model to eval mode, and TRAIN all of it to training.
            options["training"] = torch.onnx.TrainingMode.PRESERVE
            options["do_constant_folding"] = False
        own = "input_names", "dynamic_axes"
        return options | {k: v for k, v in self.options.items() if k not in own}

    @property
    def backend_title(self) -> str:
        return "the traced ONNX model"

    def find_operators(
        self, search: ModuleSearch, result: ExportResult
    ) -> list[Finding]:
        return search.search_nodes(result) or named_by_runtime(search, result)

    def advice(self, fault: Fault, node: Node | None) -> str | None:
        return for_tracer(fault) or tracer_advice(fault, node)

    def remedies(self, culprit: Culprit) -> Iterator[Remedy]:
        return tracer_remedies(culprit, self.options)

    def script(self, script: Script) -> str:
        script.imports.update(["import io", "import onnx"])
        ours = {"input_names", "dynamic_axes", "f"}
        export = script.call(
            "torch.onnx.export",
            *("module", "args", "file", "kwargs=kwargs", "dynamo=False"),
            "input_names=list(tensors)",
            "dynamic_axes={name: list(range(t.dim())) for name, t in tensors.items()}",
            options={k: v for k, v in self.options.items() if k not in ours},
        )
        function = onnx_function(script, "program", "list(tensors)")
        return _SCRIPT.format(export=export, function=function)

    def load_source(self, script: Script, request: ExportRequest) -> str:
        return onnx_function(script, "program", repr(self._inputs(request).names))

    def export_source(self, script: Script, axes: ScriptAxes) -> list[str]:
        request, inputs = axes.request, self._inputs(axes.request)
        options = self._all_options(request, inputs, axes.names)
        given = options.pop("f", None)
        path = None if isinstance(given, io.BytesIO) else given
        if path is None and _is_small(request.module):
            script.imports.add("import io")
            file, load = "io.BytesIO()", "onnx.load_model_from_string(file.getvalue())"
        else:
            file, load = script.source(path or "model.onnx"), "onnx.load(file)"
        script.imports.add("import onnx")
        paragraphs, call = _flat_call_source(script, request, inputs)
        arguments = *call, "file", "dynamo=False"
        export = script.call("torch.onnx.export", *arguments, options=options)
        return [*paragraphs, f"file = {file}\n{export}\nreturn {load}"]


def _declared_names(request: ExportRequest) -> AxisNames:
    """A name for each dynamic axis: the declared one, or else one of its own."""
    tensors = tensor_names(request.module, request.sample)
    return {
        (position, axis): declared_name(request.declared.get((position, axis)))
        or f"{tensors[position]}_{axis}"
        for position, axes in enumerate(request.axes)
        for axis in axes
    }


def _flat_call(request: ExportRequest, inputs: OnnxInputs) -> tuple[nn.Module, Any]:
    """A module and positional arguments that make the request's call."""
    module, example = request.module, request.sample.copy()
    if isinstance(module, torch.jit.ScriptModule):  # It is converted, not traced.
        return module, with_defaults(module, example).args
    example = inputs.arranged(example)
    parts = leaves(example[:])

    # The tracer would turn flags and numbers into tensors, and lose keywords' names.
    def forward(*traced: torch.Tensor) -> Any:
        rest = iter(traced)
        filled = (next(rest) if isinstance(p, torch.Tensor) else p for p in parts)
        positional, keywords = with_leaves(example[:], filled)
        return module(*positional, **keywords)

    return FunctionModule(forward, module), (*filter(torch.is_tensor, parts),)


def _flat_call_source(
    script: Script, request: ExportRequest, inputs: OnnxInputs
) -> tuple[list[str], tuple[str, str]]:
    """``_flat_call`` as statements, and the source of its two results."""
    module, example = request.module, request.sample
    parameters = signature_of(module.forward).parameters
    if isinstance(module, torch.jit.ScriptModule):
        rest = [*parameters.values()][len(example.args) :]
        values = [
            f"kwargs[{p.name!r}]"
            if p.name in example.kwargs
            else script.source(p.default)
            for p in rest
        ]
        return [], ("model", f"(*args, {', '.join(values)})" if values else "args")
    is_flat = all(map(torch.is_tensor, example.args)) and not example.kwargs
    if is_flat and len(example.args) == len(parameters):
        return [], ("model", "args")
    script.imports.add(IMPORT_PYTREE)
    script.helpers |= dict.fromkeys([AS_MODULE, _FLATTENED])
    parts = leaves(inputs.arranged(example)[:])
    traced = [index for index, part in enumerate(parts) if torch.is_tensor(part)]
    flatten = f"model, args = flattened(model, args, kwargs, {traced})"
    return [*keywords_in_order(inputs.keywords), flatten], ("model", "args")


def _exported(module: nn.Module, args: Any, options: dict[str, Any]) -> Any:
    """The ``onnx.ModelProto``."""
    import onnx

    with temporary_folder() as folder:
        default = io.BytesIO() if _is_small(module) else Path(folder, "model.onnx")
        file: Any = options.pop("f", None) or default
        with script_log_silenced():
            torch.onnx.export(module, args, file, dynamo=False, **options)
        if isinstance(file, io.BytesIO):
            return onnx.load_model_from_string(file.getvalue())
        return onnx.load(file)


def _is_small(module: nn.Module) -> bool:
    return size_in_bytes([*module.parameters()]) < _IN_MEMORY_BYTES
