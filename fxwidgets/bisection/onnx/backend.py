"""ONNX export and onnxruntime, as a candidate for a node search."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch.export import Dim
from torch.fx import GraphModule

from fxwidgets.bisection.backends import Backend
from fxwidgets.bisection.onnx.advice import TABLE, advice, lowering_advice
from fxwidgets.compat.onnx_translation import export, lowered
from fxwidgets.exporters.onnx_session import onnx_session
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.values.comparing import is_numeric
from fxwidgets.values.nested import mapped, rebuild, take_apart, tensors_in

_DYNAMIC_SHAPES = "[dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for x in args]"


def translation_options(exporter_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The options of an export that also make sense for a part of the model."""
    kept = ("opset_version", TABLE, "optimize")
    return {k: exporter_kwargs[k] for k in kept if exporter_kwargs.get(k) is not None}


def onnx_backend(
    exporter_kwargs: Mapping[str, Any], *, dynamic: bool = False
) -> Backend:
    """The back end that exports with these options and runs in onnxruntime.

    Args:
        dynamic: Leave every size symbolic that can be. Some translations differ then.
    """
    options = translation_options(exporter_kwargs)

    def compile_slice(graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        if not graph.graph.output_node().all_input_nodes:
            return graph  # Only assertions, which ONNX drops.
        shapes = [[dict.fromkeys(range(x.dim()), Dim.AUTO) for x in tensors_in(inputs)]]
        sizes = {"dynamic_shapes": shapes} if dynamic else {}
        wrapper = _TensorsOnly(graph, inputs)
        model = export(wrapper, (tensors_in(inputs),), options | sizes).model

        def run(*args: Any) -> list[Any]:
            names = [str(value.name) for value in model.graph.inputs]
            with onnx_session(model) as session:
                return session(dict(zip(names, tensors_in(args), strict=True)))

        return run

    def recipe(script: Script) -> str:
        table = {
            k: v for k, v in options.get(TABLE, {}).items() if script.has_operator(k)
        }
        shapes = f"dynamic_shapes={_DYNAMIC_SHAPES if dynamic else None}"
        given = options | {TABLE: table} if TABLE in options else options
        return "exported = " + script.call(
            "torch.onnx.export", "module", "args", shapes, options=given
        )

    return Backend("ONNX", compile_slice, recipe, partial(advice, options=options))


def lowering_backend(exporter_kwargs: Mapping[str, Any]) -> Backend:
    """The back end that only decomposes as an export does, and runs that in torch."""
    options = translation_options(exporter_kwargs)

    def lower(graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        return lowered(torch.export.export(graph, tuple(inputs)), options).module()

    recipe = onnx_backend(options).script
    return Backend("ONNX's decomposition", lower, recipe, lowering_advice)


class _TensorsOnly(torch.nn.Module):
    """A slice that takes and returns flat tensors: ONNX drops plain numbers."""

    def __init__(self, graph: GraphModule, inputs: list[Any]) -> None:
        super().__init__()
        self.inner = graph
        self.layout, leaves = take_apart(inputs)
        self.others = [None if isinstance(v, torch.Tensor) else [v] for v in leaves]
        returned = graph.graph.output_node().all_input_nodes
        placeholders = graph.graph.find_nodes(op="placeholder")
        self.written = [i for i, node in enumerate(placeholders) if node in returned]
        self.training = False

    def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        given = iter(tensors)
        leaves = [other[0] if other else next(given) for other in self.others]
        arguments = rebuild(self.layout, leaves)
        # In the whole graph these were no inputs, and the exporter treats those apart.
        for place in self.written:
            arguments[place] = mapped(_cloned, arguments[place])
        results = take_apart(self.inner(*arguments)).leaves
        return [
            v if isinstance(v, torch.Tensor) else torch.full((), v)
            for v in results
            if is_numeric(v)
            or isinstance(v, torch.SymInt | torch.SymFloat | torch.SymBool)
        ]


def _cloned(leaf: Any) -> Any:
    return leaf.clone() if isinstance(leaf, torch.Tensor) else leaf
