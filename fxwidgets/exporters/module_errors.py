"""Each module's error against eager, in an exported program that runs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch

from fxwidgets.compat.fx_nodes import node_origins, node_value
from fxwidgets.compat.pytrees import leaves
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.exporters import programs
from fxwidgets.exporters.attempt import Attempt, Rig
from fxwidgets.tracing.observing import Forward, observed
from fxwidgets.tracing.symbolic import Slot
from fxwidgets.tracing.visits import named_tensors
from fxwidgets.values.comparing import compare
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import size_in_bytes

# This is only for a column of a table, so it may take little of a healthy run's memory.
MAX_BYTES = 1 << 26

Measure = Callable[[torch.fx.Node, Any], None]


def _eager_outputs(rig: Rig, done: Attempt) -> dict[Slot, torch.Tensor]:
    """The modules' outputs on the example that have nodes, for as long as they fit."""
    nodes, kept = done.witness.symbolic.nodes, {}
    budget = min(rig.memory_budget, MAX_BYTES)
    calls: Counter[str] = Counter()
    copies: dict[torch.fx.Node, torch.Tensor] = {}

    def around(path: str, forward: Forward, arguments: InputSet) -> Any:
        nonlocal budget
        nth = calls[path]
        calls[path] += 1
        result = forward(*arguments.args, **arguments.kwargs)
        with functions_unobserved():
            for name, tensor in named_tensors(path, "", result):
                node = nodes.get(slot := (path, nth, "out", name))
                if (
                    node is not None
                    and node not in copies
                    and size_in_bytes(tensor) <= budget
                ):
                    budget -= size_in_bytes(tensor)
                    copies[node] = tensor.detach().clone()
                if node in copies:
                    kept[slot] = copies[node]
        return result

    specimen, trial = rig.specimen, done.trial
    with specimen.fresh(), observed(specimen.paths, around):
        specimen.call(
            specimen.model, (trial.originals or trial.input_sets)[trial.example].copy()
        )
    return kept


def module_errors(rig: Rig, done: Attempt) -> dict[str, float]:
    """The largest absolute error of each module's outputs on the example.

    It is empty for a program whose values cannot be traced back to modules.
    """
    captured, nodes = done.witness.captured, done.witness.symbolic.nodes
    is_graph = done.program is captured
    is_onnx = getattr(done.program, "exported_program", None) is not None
    # A second onnxruntime session would hold a second copy of the weights.
    is_small = size_in_bytes([*rig.specimen.model.parameters()]) <= MAX_BYTES
    if captured is None or rig.passes or not (is_graph or (is_onnx and is_small)):
        return {}
    if rig.specimen.guests:  # The graph takes their tensors as inputs of its own.
        return {}
    # The export's passes copy and rename nodes, but leave each its example value.
    wanted: dict[int, list[tuple[str, torch.Tensor]]] = defaultdict(list)
    for slot, tensor in _eager_outputs(rig, done).items():
        wanted[id(node_value(nodes[slot]))].append((slot[0], tensor))
    errors: dict[str, float] = defaultdict(float)

    def measure(node: torch.fx.Node, value: Any) -> None:
        for path, expected in wanted.get(id(node_value(node)), ()):
            difference = compare(path, expected, value, rig.tolerance)
            if not difference.problem:
                errors[path] = max(errors[path], difference.absolute)

    example = done.trial.input_sets[done.trial.example].copy()
    if is_graph:
        _run_graph(rig, done.runnable, example, measure)
    else:
        chosen = [n for n in captured.graph.nodes if id(node_value(n)) in wanted]
        _run_onnx(done.program, chosen, example, measure)
    return dict(errors)


def _run_graph(rig: Rig, module: Any, example: InputSet, measure: Measure) -> None:
    class Measuring(torch.fx.Interpreter):
        def run_node(self, node: torch.fx.Node) -> Any:
            value = super().run_node(node)
            measure(node, value)
            return value

    run = partial(Measuring(module).run, enable_io_processing=False)
    with rig.specimen.fresh():
        rig.specimen.call(run, InputSet(tuple(leaves(example[:])), {}))


def _run_onnx(
    program: Any, nodes: Collection[torch.fx.Node], example: InputSet, measure: Measure
) -> None:
    """An ONNX value is named after the last lowered node that came from a node."""
    lowered = program.exported_program.graph.nodes
    last = {origin: node.name for node in lowered for origin in node_origins(node)}
    model = program.model.clone()
    values = {value.name: value for node in model.graph for value in node.outputs}
    found = {n: values[last[n.name]] for n in nodes if last.get(n.name) in values}
    if found:
        model.graph.outputs[:] = [*dict.fromkeys(found.values())]
        with programs.loaded(torch.onnx.ONNXProgram(model, None), example, ()) as run:
            results = run(*example.args, **example.kwargs)
        by_value = dict(zip(model.graph.outputs, results, strict=True))
        for node, value in found.items():
            measure(node, by_value[value])
