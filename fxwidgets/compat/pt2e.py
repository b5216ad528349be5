"""What torchao's PT2E flow leaves in a graph, and its one step that must be seen."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

from torch.fx import GraphModule, Node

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
