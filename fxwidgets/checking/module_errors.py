"""Each module's error against eager, in an exported program that runs."""

import math
from collections import Counter, defaultdict
from typing import Any

import torch

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.compat.fx_nodes import node_value
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.eager.calls import named_tensors
from fxwidgets.eager.observing import Forward
from fxwidgets.eager.symbolic import TensorKey
from fxwidgets.values.comparing import Tolerance, compare
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import size_in_bytes

# This is only for a column of a table, so it gets little of a passing run's memory.
MAX_BYTES = 1 << 26

_MEASURE_ONLY = Tolerance(math.inf, 0)


def _eager_outputs(
    context: RunContext, result: ExportResult
) -> dict[TensorKey, torch.Tensor]:
    """The modules' outputs on the example that map to nodes, within a budget."""
    nodes, kept = result.observer.symbolic.nodes, {}
    budget = min(context.options.memory_budget, MAX_BYTES)
    calls: Counter[str] = Counter()
    copies: dict[torch.fx.Node, torch.Tensor] = {}

    def around(path: str, forward: Forward, arguments: InputSet) -> Any:
        nonlocal budget
        nth = calls[path]
        calls[path] += 1
        output = forward(*arguments.args, **arguments.kwargs)
        with functions_unobserved():
            for name, tensor in named_tensors(path, "", output):
                if (node := nodes.get(key := (path, nth, "out", name))) is None:
                    continue
                if node not in copies and size_in_bytes(tensor) <= budget:
                    budget -= size_in_bytes(tensor)
                    copies[node] = tensor.detach().clone()
                if node in copies:
                    kept[key] = copies[node]
        return output

    runner, request = context.runner, result.request
    with runner.observed(around):
        runner.run(request.eager_input_sets[request.example])
    return kept


def module_errors(context: RunContext, result: ExportResult) -> dict[str, float]:
    """The largest absolute error of each module's outputs on the example.

    It is empty for a program whose values cannot be traced back to modules.
    """
    program, captured = result.program, result.observer.captured
    if not (program and captured) or context.options.passes:
        return {}
    read, nodes = program.node_reader(captured), result.observer.symbolic.nodes
    # The graph takes the tensors of a module among the inputs as inputs of its own.
    if not read or context.runner.input_modules:
        return {}
    # The export's passes copy and rename nodes, but leave each its example value.
    wanted: dict[int, list[tuple[str, torch.Tensor]]] = defaultdict(list)
    for key, tensor in _eager_outputs(context, result).items():
        wanted[id(node_value(nodes[key]))].append((key[0], tensor))
    errors: dict[str, float] = defaultdict(float)

    def measure(node: torch.fx.Node, value: Any) -> None:
        for path, expected in wanted.get(id(node_value(node)), ()):
            difference = compare(path, expected, value, _MEASURE_ONLY)
            if not difference.problem:
                errors[path] = max(errors[path], difference.absolute)

    example = result.request.example_inputs.copy()
    chosen = [n for n in captured.graph.nodes if id(node_value(n)) in wanted]
    with context.runner.fresh():
        reading = InputSet((chosen, example, measure), {})
        context.runner.call(read, reading, eager=program.is_eager)
    return dict(errors)
