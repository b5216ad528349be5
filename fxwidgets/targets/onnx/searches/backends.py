"""The targets that the searches hand slices of a graph to."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fxwidgets.checking.target import Target
from fxwidgets.compat.onnx_translation import lowered
from fxwidgets.faults.catalogue import Fault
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
    return _Lowering().with_options(translation_options(target))


class _Lowering(OnnxDynamo):
    @property
    def backend_title(self) -> str:
        return "ONNX's decomposition"

    def compile(self, graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        return lowered(torch.export.export(graph, tuple(inputs)), self.options).module()

    def advice(self, fault: Fault, node: Node | None) -> str | None:
        return lowering_advice(fault, node)
