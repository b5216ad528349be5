"""The node that onnxruntime names when it raises, in a model that has no FX graph."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch

from fxwidgets.checking.context import RunContext
from fxwidgets.faults import catalogue
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.program import OnnxProgram
from fxwidgets.targets.onnx.reader import location_of, module_of
from fxwidgets.targets.onnx.searches.backends import onnx_culprit
from fxwidgets.targets.onnx.searches.ranks import earliest
from fxwidgets.targets.onnx.searches.submodels import ancestors, reads, submodel
from fxwidgets.targets.onnx.session import onnx_session, ort_message, result_or_error
from fxwidgets.values.inputs import InputSet

_RUNNING = re.compile(r"while running \S+ node\. Name:'([^']*)'")


def raising_node(
    program: OnnxProgram,
    error: BaseException,
    input_sets: Mapping[int, InputSet],
    context: RunContext,
) -> list[Culprit]:
    """The culprit at the node that raised, or at one that gave it another rank.

    Args:
        input_sets: The first is the example.
    """
    feeds = {index: program.feed(given) for index, given in input_sets.items()}
    return raising_in(program.model, error, feeds, context)


def raising_in(
    model: ir.Model,
    error: BaseException,
    feeds: Mapping[int, Mapping[ir.Value, Any]],
    context: RunContext,
) -> list[Culprit]:
    """As ``raising_node``, given the model's own inputs for each input set."""
    if not _RUNNING.search(str(error)):
        return []
    example = next(iter(feeds))
    if (failure := _first_failure(model, feeds)) is None:
        return []
    index, raised = failure
    # After the name of an ``If`` or a ``Loop`` comes that of the node inside it.
    by_name = {node.name: node for node in model.graph.all_nodes() if node.name}
    named = [by_name[n] for n in _RUNNING.findall(str(raised)) if n in by_name]
    if not named:
        return []
    node, evidence = named[-1], "onnxruntime names this node, which this line made."
    fault = catalogue.OPERATOR_CRASH if index == example else catalogue.FAILS_ON_OTHERS
    if index != example:
        traced, ranks = (_ranks(model, named[0], feeds[i]) for i in (example, index))
        if changed := _first_changed(named[0], traced, ranks):
            evidence = f"The rank first changes here, and node {node.name} fails."
            node = changed.producer() or node
            fault = catalogue.CHANGING_RANK.format(
                traced=traced[changed], rank=ranks[changed]
            )
    fault = fault.format(
        uses=f"makes an ONNX `{node.op_type}` node",
        backend="onnxruntime",
        error=ort_message(raised),
        input_set=index,
    )
    return [onnx_culprit(fault, evidence, context, [node], error=error, **place(node))]


def place(node: ir.Node) -> dict[str, Any]:
    """The fields of a culprit at an ONNX node that has no FX node."""
    return {
        "module": module_of(node),
        "location": location_of(node),
        "op": f"onnx.{node.op_type}",
        "node": node.name,
    }


def _first_failure(
    model: ir.Model, feeds: Mapping[int, Mapping[ir.Value, Any]]
) -> tuple[int, Exception] | None:
    # The optimiser gives the nodes that it fuses names that the model does not have.
    with onnx_session(model, optimise=False) as run:
        for index, feed in feeds.items():
            if isinstance(outcome := result_or_error(run, feed), Exception):
                return index, outcome
    return None


def _ranks(
    model: ir.Model, node: ir.Node, feed: Mapping[ir.Value, Any]
) -> dict[ir.Value, int]:
    """The rank of each value that is computed on the way to a node."""
    before = ancestors(reads(node), lambda value: False)
    values = [v for each in before for v in each.outputs if v.uses()]

    def fetch() -> Sequence[Any]:
        part = submodel(model, values, lambda value: False, shapes=False)
        with onnx_session(part.model, optimise=False) as run:
            return run(part.feed(feed))

    if not values or isinstance(results := result_or_error(fetch), Exception):
        return {}
    pairs = zip(values, results, strict=True)
    return {value: result.dim() for value, result in pairs if torch.is_tensor(result)}


def _first_changed(
    node: ir.Node, traced: Mapping[ir.Value, int], ranks: Mapping[ir.Value, int]
) -> ir.Value | None:
    changed = {v for v in traced.keys() & ranks.keys() if traced[v] != ranks[v]}

    def changed_inputs(value: ir.Value) -> list[ir.Value]:
        producer = value.producer()
        return [v for v in reads(producer) if v in changed] if producer else []

    return earliest(node.outputs[0], changed_inputs)
