"""What torchao's PT2E flow leaves in a graph, and its one step that must be seen."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from fxwidgets.compat.patching import patched

_ANNOTATION = "quantization_annotation"


def quantized_inputs(node: Node) -> list[Node]:
    """The nodes whose values ``node`` is annotated to read as integers."""
    specs = node.meta[_ANNOTATION].input_qspec_map
    return [read for read, spec in specs.items() if spec is not None]


def has_quantized_output(node: Node) -> bool:
    return node.meta[_ANNOTATION].output_qspec is not None


def before_folding(see: Callable[[GraphModule], None]) -> AbstractContextManager[None]:
    """A context in which ``convert_pt2e`` shows its graph with weights still float."""

    def seeing(fold: Callable[..., Any]) -> Callable[..., Any]:
        def seen(model: GraphModule, *args: Any, **kwargs: Any) -> Any:
            see(model)
            return fold(model, *args, **kwargs)

        return seen

    flow = import_module("torchao.quantization.pt2e.quantize_pt2e")
    return patched(flow, "constant_fold", seeing)


def grid_of(
    dequantize: Node, values: Mapping[Node, Any]
) -> tuple[float, float, float] | None:
    """The least and greatest value of a dequantise node, and its largest step.

    ``None`` if it has no integers, as for float16, or has a scale for each block.
    """
    schema = getattr(dequantize.target, "_schema", None)
    names = [each.name.removesuffix("s") for each in schema.arguments] if schema else []
    arguments: Any = map_arg(dequantize.args, values.__getitem__)
    given = dict(zip(names, arguments, strict=False))
    if given.get("quant_max") is None or "block_size" in given:
        return None
    scale = torch.as_tensor(given["scale"], dtype=torch.float64)
    zero = 0 if given["zero_point"] is None else given["zero_point"]
    low, high = ((given[end] - zero) * scale for end in ("quant_min", "quant_max"))
    return float(low.min()), float(high.max()), float(scale.max())
