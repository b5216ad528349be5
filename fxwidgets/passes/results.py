"""Running a graph for its numbers, leaving its state and its inputs as they were."""

from collections.abc import Iterable

import torch
from torch import fx, nn

from fxwidgets.compat.tensors import storage_key
from fxwidgets.eager.graphs import NodeVisitor, bind_graph
from fxwidgets.eager.state import ModelState
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied
from fxwidgets.values.randomness import seeded
from fxwidgets.values.results import CallResult


def run_once(
    module: nn.Module, input_set: InputSet, buffers: Iterable[str] = ()
) -> CallResult:
    """Call ``module`` on a copy of the inputs, from a fixed seed."""
    state, given, wanted = ModelState(module), input_set.copy(), set(buffers)
    with state.restoring(), seeded() as start, torch.no_grad():
        with state.writes:
            outputs = module(*given.args, **given.kwargs)
        written = {storage_key(tensor) for tensor in state.writes.written}
        kept = {
            path: buffer.clone()
            for path, buffer in module.named_buffers()
            if path in wanted or storage_key(buffer) in written
        }
        return CallResult(copied(outputs), given, kept, start.has_moved())


def visit_nodes(
    module: fx.GraphModule, input_set: InputSet, visit: NodeVisitor
) -> None:
    """Run the graph as ``run_once`` does, visiting each node with its value."""
    with ModelState(module).watching(), seeded(), torch.no_grad():
        bind_graph(module, {0: input_set.copy()}).visit(0, visit)
