"""The back ends that export slices as the user's export does, and their culprits."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.target import Target
from fxwidgets.compat.onnx_translation import lowered, translated
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.advice import TABLE, lowering_advice
from fxwidgets.targets.onnx.dynamo import OnnxDynamo


def translation_options(target: Target) -> dict[str, Any]:
    """The options of an export that also make sense for a slice of the graph."""
    kept = ("opset_version", TABLE, "optimize")
    return {k: target.options[k] for k in kept if target.options.get(k) is not None}


def onnx_backend(target: Target, *, dynamic: bool = False) -> Target:
    """Exports slices as ``target`` translates, and runs them in onnxruntime."""
    return OnnxDynamo(dynamic=dynamic).with_options(translation_options(target))


def lowering_backend(target: Target) -> Target:
    """Only decomposes slices as ``target`` does, and runs them in torch."""
    return _LoweringBackend().with_options(translation_options(target))


def retranslated(program: ExportedProgram, target: Target) -> ir.Model | None:
    """A lowered program's unoptimised model, unless it needs a custom exporter."""
    with suppress(torch.onnx.OnnxExporterError):
        return translated(program, translation_options(target))
    return None


def onnx_culprit(
    fault: Fault,
    evidence: str | None,
    context: RunContext,
    onnx_nodes: Iterable[ir.Node],
    **fields: Any,
) -> Culprit:
    """A culprit that names its ONNX nodes, with advice for this run's options."""
    names = tuple(f"{node.op_type} ({node.name})" for node in onnx_nodes)
    backend = onnx_backend(context.target)
    return culprit(fault, evidence, target=backend, onnx_nodes=names, **fields)


class _LoweringBackend(OnnxDynamo):
    @property
    def backend_title(self) -> str:
        return "ONNX's decomposition"

    def compile(self, graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        return lowered(torch.export.export(graph, tuple(inputs)), self.options).module()

    def advice(self, fault: Fault, node: Node | None) -> str | None:
        return lowering_advice(fault, node)
