"""The operators of a captured program that a back end crashes on or gets wrong."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import torch
from torch.export import ExportedProgram
from torch.fx import Node, map_arg

from fxwidgets.bisection.node_search import NodeSearch
from fxwidgets.bisection.reference import GraphReference, outputs_with
from fxwidgets.bisection.rounding import note_rounding
from fxwidgets.bisection.slice_runner import SliceResult, SliceRunner
from fxwidgets.bisection.units import select
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.target import Target
from fxwidgets.compat.fx_graphs import entered_subgraph
from fxwidgets.compat.fx_nodes import label_of, node_value
from fxwidgets.eager.graphs import BoundGraph, NodeError, bind_graph, bind_program
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.events import ignore
from fxwidgets.values.comparing import compare_nested
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import tensors_in

# Each finding costs several compilations.
MAX_FINDINGS = 32

_STEP_OPS = ("aten.round", "aten.floor", "aten.ceil", "aten.trunc", "aten.sign")
_FLIPPED_SHARE = 0.1
_SIMPLEST_CALLS = (
    (torch.ops.aten.neg.default, (2,)),
    (torch.ops.aten.exp.default, (2, 2)),
    (torch.ops.aten.relu.default, (1, 2, 2, 2)),
)


def faulty_operators(
    program: ExportedProgram,
    input_sets: Mapping[int, InputSet],
    context: RunContext,
    failure: BaseException | None = None,
    *,
    runs: bool = False,
) -> list[Culprit]:
    """The operators of a captured program that the target crashes on or gets wrong.

    Args:
        failure: What the target raised on the model, which the culprits must explain.
        runs: Whether it runs the whole model, so that only cutting can cause a crash.
    """
    if not context.has_data or not compiles_anything(context.target):
        return []
    bound = bind_program(program, input_sets)
    return faulty_nodes(bound, context.target, context, failure=failure, runs=runs)


def faulty_nodes(
    bound: BoundGraph,
    backend: Target,
    context: RunContext,
    skip: Iterable[Node] = (),
    failure: BaseException | None = None,
    *,
    runs: bool = False,
    method: str = "binary",
) -> list[Culprit]:
    """Every node, or smallest group, that fails by more than rounding."""
    tolerance, budget = context.tolerance, context.options.memory_budget
    try:
        reference = GraphReference(bound, tolerance, budget)
    except NodeError:
        return []
    runner = SliceRunner(reference, backend, tolerance, allow_rounding=True)
    selection, title = select(bound, skip=skip), f"Nodes under {backend.backend_title}"
    search = NodeSearch(runner, selection, method, title, context.listen)

    def judge(result: SliceResult) -> Culprit | None:
        *others, last = search.operators(result)
        if runs and result.error:
            search.notes.append(f"Only a slice that ends in {last.name} raises.")
            return None
        if search.tie(result):
            if not _reaches_an_output(result, reference):
                search.notes.append(f"A tie at {last.name} does not reach the outputs.")
                return None
        elif others and _is_flipped(last, result):
            runner.saw_rounding = True
            search.notes.append(f"Rounding flips a few elements of {last.name}.")
            return None
        return narrowed(search.culprit(result), result, backend, context)

    culprits = search.run(judge, most=MAX_FINDINGS, failure=failure).culprits
    if runner.saw_rounding and not culprits:
        note_rounding(context.diagnostics, backend.backend_title)
    return culprits


def _reaches_an_output(result: SliceResult, reference: GraphReference) -> bool:
    index = result.input_set
    outputs = outputs_with(reference.bound, index, result.wrong_values())
    expected = reference.values[index].outputs
    differences = compare_nested("output", expected, outputs, reference.tolerance)
    return not all(difference.close for difference in differences)


def _is_flipped(last: Node, result: SliceResult) -> bool:
    """Whether the group ends in a discontinuous operator that one ULP has flipped."""
    if result.error or result.difference is None or result.difference.problem:
        return False
    reads = tensors_in([node_value(read) for read in last.all_input_nodes])
    is_float, results = torch.is_floating_point, tensors_in(node_value(last))
    is_discrete = any(map(is_float, reads)) and not all(map(is_float, results))
    is_rare = result.difference.wrong <= max(1, _FLIPPED_SHARE * result.difference.size)
    return is_rare and (is_discrete or label_of(last).rstrip("_") in _STEP_OPS)


def narrowed(
    culprit: Culprit, result: SliceResult, backend: Target, context: RunContext
) -> Culprit:
    """The culprit inside a ``cond`` or ``no_grad`` block, if a node fails alone."""
    node = result.piece.nodes[0]
    if culprit.nodes != (node.name,):
        return culprit
    args: Sequence[object] = map_arg(node.args, result.piece.given.__getitem__)
    if (entered := entered_subgraph(node.target, args)) is None:
        return culprit
    graph, operands = entered
    inner = bind_graph(graph, {result.input_set: InputSet(operands, {})})
    for found in faulty_nodes(inner, backend, replace(context, listen=ignore))[:1]:
        module = culprit.module if found.module is None else found.module
        return replace(found, module=module, nodes=(node.name, *found.nodes))
    return culprit


def compiles_anything(backend: Target) -> bool:
    """False for a back end that is wholly broken, like Inductor with no compiler."""
    # A back end may lack any one operator or rank, so it is enough that one compiles.
    for operator, shape in _SIMPLEST_CALLS:
        graph = torch.fx.Graph()
        graph.output((graph.call_function(operator, (graph.placeholder("x"),)),))
        try:
            module = torch.fx.GraphModule({}, graph)
            backend.compile(module, [torch.ones(shape)])(torch.ones(shape))
        except Exception:
            continue
        return True
    return False
