"""``torch.onnx.export``, which captures with ``torch.export``."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.export import Dim
from torch.fx import GraphModule, Node

from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.export_script.axes import ScriptAxes
from fxwidgets.checking.export_script.source import keywords_in_order
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Remedy
from fxwidgets.compat.capture import FORGET_RECURRENT_KERNELS, forget_recurrent_kernels
from fxwidgets.eager.declarations import Specification
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.advice import TABLE, advice
from fxwidgets.targets.onnx.base import OnnxTarget, wrong_results
from fxwidgets.targets.onnx.capture_advice import for_onnx
from fxwidgets.targets.onnx.dynamic_axes import AxesInOrder
from fxwidgets.targets.onnx.loader import onnx_function
from fxwidgets.targets.onnx.pipelines import ONNX
from fxwidgets.targets.onnx.program import OnnxProgram
from fxwidgets.targets.onnx.remedies import dynamo_remedies
from fxwidgets.values.comparing import is_numeric
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import flatten, has_data, mapped, rebuild, tensors_in

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_EVERY_AXIS = "[dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for x in args]"


class OnnxDynamo(OnnxTarget):
    """The exporter, and the back end of every search over an ONNX model's nodes.

    Args:
        dynamic: Whether slices keep every size symbolic that can be. Some
            translations differ then.
    """

    name = "onnx_dynamo"
    aliases = ("onnx",)
    title = "torch.onnx.export"
    pipelines = (ONNX,)
    file_options = ("f",)
    writes_weights = False
    alternative = "torch_script"

    def __init__(self, *, dynamic: bool = False) -> None:
        self._dynamic = dynamic

    def export(self, request: ExportRequest) -> Program:
        from fxwidgets.compat.onnx_translation import export

        module, (args, kwargs) = request.module, request.sample.copy()
        forget_recurrent_kernels()
        # The optimiser folds constants, for which it reads the weights.
        optimize = all(map(has_data, (*module.parameters(), *module.buffers())))
        shapes = None if self._has_dynamic_axes else request.dynamic_shapes
        given = {"kwargs": kwargs, "dynamic_shapes": shapes, **self.options}
        if _ends_in_a_dict(request.sample):
            args = (*args, {})
        raw = export(module, args, {"optimize": optimize, **given})
        return OnnxProgram(raw, self._inputs(request))

    def specification(self) -> Specification | None:
        return AxesInOrder(self.options) if self._has_dynamic_axes else None

    @property
    def backend_title(self) -> str:
        return "ONNX"

    def compile(self, graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        if not graph.graph.output_node().all_input_nodes:
            return graph  # Only assertions, which ONNX drops.
        tensors = tensors_in(inputs)
        module = _TensorsOnly(graph, inputs)
        request = ExportRequest.static(module, InputSet((tensors,), {}))
        if self._dynamic:
            shapes = [[dict.fromkeys(range(x.dim()), Dim.AUTO) for x in tensors]]
            request = replace(request, dynamic_shapes=shapes)
        program = self.export(request)

        def run(*args: Any) -> Any:
            with program.load() as call:
                return call(tensors_in(args))

        return run

    def find_operators(
        self, search: ModuleSearch, result: ExportResult
    ) -> list[Finding]:
        return [] if result.error else wrong_results(search, result)

    def advice(self, fault: Fault, node: Node | None) -> str | None:
        return for_onnx(fault) or advice(fault, node, self.options)

    def remedies(self, culprit: Culprit) -> Iterator[Remedy]:
        return dynamo_remedies(culprit, self.options)

    def script(self, script: Script) -> str:
        excluded = self.whole_model_options
        options = {k: v for k, v in self.options.items() if k not in excluded}
        if table := options.get(TABLE):
            options[TABLE] = {k: v for k, v in table.items() if script.has_operator(k)}
        shapes = f"dynamic_shapes={_EVERY_AXIS if self._dynamic else 'dynamic_shapes'}"
        arguments = "module", "args", "kwargs=kwargs", shapes
        call = script.call("torch.onnx.export", *arguments, options=options)
        return f"exported = {call}"

    def load_source(self, script: Script, request: ExportRequest) -> str:
        return onnx_function(script, "program")

    def export_source(self, script: Script, axes: ScriptAxes) -> list[str]:
        request, sample = axes.request, axes.request.sample
        arguments = ["model", "(*args, {})" if _ends_in_a_dict(sample) else "args"]
        arguments.append("kwargs=kwargs")
        paragraphs = keywords_in_order([*sample.kwargs])  # That of the model's inputs.
        if any(isinstance(m, torch.nn.RNNBase) for m in request.module.modules()):
            paragraphs.append(FORGET_RECURRENT_KERNELS)
        if not self._has_dynamic_axes:
            paragraphs.append(axes.define_shapes(script, strings=True))
            arguments.append("dynamic_shapes=dynamic_shapes")
        call = script.call("torch.onnx.export", *arguments, options=self.options)
        return [*paragraphs, f"return {call}"]


def _ends_in_a_dict(example: InputSet) -> bool:
    """Whether the exporter would take the last argument for the keyword arguments."""
    args, kwargs = example
    return not kwargs and bool(args) and isinstance(args[-1], dict)


class _TensorsOnly(torch.nn.Module):
    """A slice that takes and returns flat tensors: ONNX drops plain numbers."""

    def __init__(self, graph: GraphModule, inputs: list[Any]) -> None:
        super().__init__()
        self.inner = graph
        self.layout, leaves = flatten(inputs)
        self.others = [None if isinstance(v, torch.Tensor) else [v] for v in leaves]
        returned = graph.graph.output_node().all_input_nodes
        placeholders = graph.graph.find_nodes(op="placeholder")
        self.written = [i for i, node in enumerate(placeholders) if node in returned]
        self.training = False

    def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        given = iter(tensors)
        leaves = [other[0] if other else next(given) for other in self.others]
        arguments = rebuild(self.layout, leaves)
        # Writes to inputs are exported differently, and these were intermediates.
        for place in self.written:
            arguments[place] = mapped(_cloned, arguments[place])
        results = flatten(self.inner(*arguments)).leaves
        return [
            v if isinstance(v, torch.Tensor) else torch.full((), v)
            for v in results
            if is_numeric(v) or isinstance(v, _SYMBOLIC)
        ]


def _cloned(leaf: Any) -> Any:
    return leaf.clone() if isinstance(leaf, torch.Tensor) else leaf
