"""Faults that go away when an operator is left to the runtime's own kernels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from torch.export import ExportedProgram
from torch.fx import Node

from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.check import export_and_check_with
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.target import Target
from fxwidgets.compat.executorch_lowering import xnnpack_without
from fxwidgets.compat.fx_nodes import label_of, node_origins
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import uses
from fxwidgets.targets.executorch.program import LoweredProgram

MAX_OPERATORS = 8  # Each takes an export.

_XNNPACK_WITHOUT = (
    "[XnnpackPartitioner(configs=[c for c in ALL_PARTITIONER_CONFIGS "
    "if c.target_name not in {}])]"
)


def partitioner_without(
    target: Target, nodes: Iterable[Node]
) -> tuple[list[object], str] | None:
    """The default ``partitioner`` less these nodes' operators, and its source."""
    if "partitioner" in target.options:
        return None
    names = {label_of(node).rpartition(".")[2].rstrip("_") for node in nodes}
    partitioner, left_out = xnnpack_without(names)
    return ([partitioner], _XNNPACK_WITHOUT.format(left_out)) if left_out else None


def delegate_fault(error: BaseException | None, what: str, partitioner: str) -> Fault:
    fault = catalogue.WRONG_IN_DELEGATE
    if error is not None:
        fault = catalogue.FAILS_IN_DELEGATE.format(error=summary(root_cause(error)))
    return fault.format(uses=what, partitioner=partitioner)


def in_whole_module(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """For a fault that no slice shows, such as one that needs the dynamic sizes."""
    context, captured = search.context, result.observer.captured
    path = result.plan.roots[0]

    def lowered_with(partitioner: list[object]) -> ExportResult:
        options = {"partitioner": partitioner}
        return export_and_check_with(context, result.request, options)

    if captured is None or not context.target.options.get("partitioner", True):
        return []
    plain = lowered_with([])
    if plain.failed or not isinstance(plain.program, LoweredProgram):
        return []
    evidence = "The module fails alone, and passes when this is not delegated."
    for node, lowered in [*_lowerings(captured, plain.program.lowered)][:MAX_OPERATORS]:
        other = partitioner_without(context.target, [node, *lowered])
        if other and not lowered_with(other[0]).failed:
            fault = delegate_fault(result.error, uses([node]), other[1])
            fields = {"nodes": [node], "error": result.error}
            return [search.finding(fault, evidence, path, stub=path, **fields)]
    fault = delegate_fault(result.error, "has a partition", "[]")
    return [search.finding(fault, evidence, path, stub=path, error=result.error)]


def _lowerings(
    captured: ExportedProgram, lowered: ExportedProgram
) -> Iterator[tuple[Node, list[Node]]]:
    """The first node of each operator, with the nodes that it became."""
    became: dict[str, list[Node]] = defaultdict(list)
    for node in lowered.graph.nodes:
        if origins := node_origins(node):
            became[origins[-1]].append(node)
    firsts: dict[object, Node] = {}
    for node in captured.graph.nodes:
        if node.op == "call_function" and node.name in became:
            firsts.setdefault(node.target, node)
    return ((node, became[node.name]) for node in firsts.values())
