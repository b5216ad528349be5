"""A slice of a graph as a module that ONNX can take."""

from typing import Any

import torch
from torch.fx import GraphModule

from fxwidgets.values.comparing import is_numeric
from fxwidgets.values.nested import mapped, rebuild, take_apart


class TensorsOnly(torch.nn.Module):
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
