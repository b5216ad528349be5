"""Running a graph for its numbers, leaving its state and its inputs as they were."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from fxwidgets.compat.fx_copies import copy_module
from fxwidgets.compat.tensors import storage_key
from fxwidgets.records.differences import Difference
from fxwidgets.tracing.state import ModelState
from fxwidgets.values.comparing import Tolerance, compare_nested, worst
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied
from fxwidgets.values.randomness import seeded

Visit = Callable[[str, Any], None]

_PROBE = "_fxwidgets_probe"


@dataclass(frozen=True, slots=True)
class Result:
    """All that one call leaves behind.

    Attributes:
        buffers: Those that it wrote to, or that were asked for, by path.
        random: Whether it drew random numbers.
    """

    outputs: Any
    inputs: InputSet
    buffers: dict[str, torch.Tensor]
    random: bool


def run_once(
    module: nn.Module, input_set: InputSet, buffers: Iterable[str] = ()
) -> Result:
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
        return Result(copied(outputs), given, kept, start.has_moved())


def run_probed(module: fx.GraphModule, input_set: InputSet, visit: Visit) -> None:
    """Run a copy of the graph, calling ``visit(name, value)`` after each node.

    An ``Interpreter`` would not take the inputs as the graph module does.
    """
    probed = copy_module(module)
    probed.add_module(_PROBE, _Probe(visit))
    for node in list(probed.graph.nodes)[:-1]:
        with probed.graph.inserting_after(node):
            probed.graph.call_module(_PROBE, (node.name, node))
    probed.recompile()
    run_once(probed, input_set)


def worst_difference(
    before: Mapping[int, Result], after: Mapping[int, Result], tolerance: Tolerance
) -> Difference | None:
    """The worst difference in outputs, inputs and buffers, over all input sets."""
    differences = []
    for index, old in before.items():
        new = after[index]
        pairs = [
            ("output", old.outputs, new.outputs),
            ("args", old.inputs.args, new.inputs.args),
            ("kwargs", old.inputs.kwargs, new.inputs.kwargs),
            *(
                (f"{path} (after the call)", buffer, new.buffers[path])
                for path, buffer in old.buffers.items()
                if path in new.buffers
            ),
        ]
        for name, expected, actual in pairs:
            differences += compare_nested(name, expected, actual, tolerance, index)
    return worst(differences)


class _Probe(nn.Module):
    def __init__(self, visit: Visit) -> None:
        super().__init__()
        self.visit = visit

    def forward(self, name: str, value: Any) -> None:
        self.visit(name, value)
