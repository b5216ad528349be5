"""Each module's error against eager, in an exported program that runs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.compat.fx_nodes import node_value
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.eager.calls import named_tensors
from fxwidgets.eager.observing import Around, Forward
from fxwidgets.eager.symbolic import TensorKey
from fxwidgets.records.differences import Difference
from fxwidgets.values.comparing import Named, Tolerance, compare, severity
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copy_leaf, size_in_bytes
from fxwidgets.values.rounding import Compute, allowing_rounding

# This is only for a column of a table, so it gets little of a passing run's memory.
MAX_BYTES = 1 << 26


def module_errors(
    context: RunContext, result: ExportResult, tolerance: Tolerance
) -> dict[str, Difference]:
    """The worst difference in each module's outputs on the example, as they end.

    It allows for rounding as the verdict does. It is empty for a program whose values
    cannot be traced back to modules.
    """
    program, captured = result.program, result.observer.captured
    if not (program and captured) or context.options.rewrites_graph:
        return {}
    read, nodes = program.node_reader(captured), result.observer.symbolic.nodes
    # The graph takes the tensors of a module among the inputs as inputs of its own.
    if not read or context.runner.input_modules:
        return {}
    expected = _eager_outputs(context, result)
    # The export's passes copy and rename nodes, but leave each its example value.
    wanted: dict[int, list[TensorKey]] = defaultdict(list)
    for key in expected:
        wanted[id(node_value(nodes[key]))].append(key)
    differences: dict[TensorKey, Difference] = {}
    failing: dict[TensorKey, Any] = {}
    tolerance = allowing_rounding(tolerance, partial(_rerun, context, result, failing))
    # Refining runs the model, so it waits until the program's state is undone.
    unrefined = replace(tolerance, refine=None)

    def measure(node: Node, value: Any) -> None:
        kept = None
        for key in wanted.get(id(node_value(node)), ()):
            difference = compare(str(key), expected[key], value, unrefined)
            if not difference.problem:
                differences[key] = difference
                if not difference.close:
                    failing[key] = kept = copy_leaf(value) if kept is None else kept

    example = result.request.example_inputs.copy()
    chosen = [n for n in captured.graph.nodes if id(node_value(n)) in wanted]
    with context.runner.fresh():
        reading = InputSet((chosen, example, measure), {})
        context.runner.call(read, reading, eager=program.is_eager)
    for key, value in failing.items():
        differences[key] = compare(str(key), expected[key], value, tolerance)
    errors: dict[str, Difference] = {}
    for (path, *_), difference in differences.items():
        errors[path] = max(errors.get(path, difference), difference, key=severity)
    return errors


def _eager_outputs(
    context: RunContext, result: ExportResult
) -> dict[TensorKey, torch.Tensor]:
    """The modules' outputs on the example that map to nodes, within a budget."""
    nodes, kept = result.observer.symbolic.nodes, {}
    budget = min(context.options.memory_budget, MAX_BYTES)
    copies: dict[Node, torch.Tensor] = {}

    def keep(key: TensorKey, tensor: torch.Tensor) -> None:
        nonlocal budget
        if (node := nodes.get(key)) is None:
            return
        with functions_unobserved():
            if node not in copies and size_in_bytes(tensor) <= budget:
                budget -= size_in_bytes(tensor)
                copies[node] = tensor.detach().clone()
        if node in copies:
            kept[key] = copies[node]

    runner, request = context.runner, result.request
    with runner.observed(_visiting_outputs(keep)):
        runner.run(request.eager_input_sets[request.example])
    return kept


def _rerun(
    context: RunContext,
    result: ExportResult,
    wanted: Mapping[TensorKey, object],
    run: Callable[[Compute], Named],
) -> Named:
    """The ``Rerun`` whose results are the ``wanted`` outputs of modules."""
    runner, request, outputs = context.runner, result.request, Named()
    arguments = request.eager_input_sets[request.example].copy()

    def keep(key: TensorKey, tensor: torch.Tensor) -> None:
        if key in wanted:
            outputs.append((str(key), tensor.detach().clone()))

    def compute() -> Named:
        runner.model(*arguments.args, **arguments.kwargs)
        return outputs

    with runner.observed(_visiting_outputs(keep)):
        results: Named = runner.call(run, InputSet((compute,), {}))
    return results


def _visiting_outputs(visit: Callable[[TensorKey, torch.Tensor], None]) -> Around:
    calls: Counter[str] = Counter()

    def around(path: str, forward: Forward, arguments: InputSet) -> Any:
        nth = calls[path]
        calls[path] += 1
        output = forward(*arguments.args, **arguments.kwargs)
        with functions_unobserved():
            tensors = [*named_tensors(path, "", output)]
        for name, tensor in tensors:
            visit((path, nth, "out", name), tensor)
        return output

    return around
