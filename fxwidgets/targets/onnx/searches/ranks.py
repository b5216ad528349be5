"""Following a value whose rank is not the traced one back to the node that made it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

import torch
from torch.fx import Node

from fxwidgets.bisection.reference import Execution
from fxwidgets.checking.context import RunContext
from fxwidgets.compat.fx_nodes import node_value
from fxwidgets.eager.graphs import BoundGraph
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import uses
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.searches.backends import onnx_culprit

_T = TypeVar("_T")


def earliest(last: _T, deviating_inputs: Callable[[_T], Iterable[_T]]) -> _T | None:
    """Where a deviation that reaches ``last`` began; ``None`` if none reaches it."""
    found = None
    while (before := next(iter(deviating_inputs(last)), None)) is not None:
        found = last = before
    return found


class ChangedRanks:
    """The nodes whose results have another rank on an input set than in the trace."""

    def __init__(self, bound: BoundGraph, input_set: int) -> None:
        self._input_set = input_set
        self._ranks: dict[Node, int] = {}
        run = Execution(bound, input_set)
        with suppress(Exception):  # The node that raises is the one to explain.
            for node in bound.nodes:
                result, traced = run.step()[0].result, node_value(node)
                are_tensors = torch.is_tensor(result) and torch.is_tensor(traced)
                if are_tensors and result.dim() != traced.dim():
                    self._ranks[node] = result.dim()

    def culprit_for(self, failing: Node, context: RunContext) -> Culprit | None:
        """The culprit at the node whose change of rank reaches ``failing``, if any."""

        def changed_inputs(node: Node) -> list[Node]:
            return [read for read in node.all_input_nodes if read in self._ranks]

        origin = earliest(failing, changed_inputs) or failing
        if origin not in self._ranks:
            return None
        fault = catalogue.CHANGING_RANK.format(
            uses=uses([origin]),
            traced=node_value(origin).dim(),
            rank=self._ranks[origin],
            input_set=self._input_set,
        )
        evidence = f"The rank first changes here, and node {failing.name} fails."
        return onnx_culprit(fault, evidence, context, (), nodes=[origin])
