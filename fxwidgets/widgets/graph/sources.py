"""The graphs of a report that can be drawn, and their simplified forms."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.modules import TensorInfo
from fxwidgets.records.report import Report
from fxwidgets.widgets.data.delegation import partitioned_graph
from fxwidgets.widgets.data.encoding import Json
from fxwidgets.widgets.data.nodes import LIFTED, ShownGraph

EAGER = -1
"""The graph id of the eager run. Any other graph id is the index of a pass."""

_SYMBOL = re.compile(r"\bs\d+\b")
# A size that is read once has an arrow to every reshape of the model.
_BOOKKEEPING = (
    "aten.sym_size.int",
    "aten._assert_tensor_metadata.default",
    "executorch.exir.memory.alloc",
)
_WEIGHTS = (*LIFTED, "_lifted_tensor_constant")


def graphs_data(report: Report) -> Json:
    """Any pass's graph can be drawn. ``points`` are those that are worth listing."""
    opening, leaves = initial_graph_id(report), {EAGER, *report.passes.leaves()}
    points = [each for each in graph_ids(report) if each in leaves or each == opening]
    partitioned = partitioned_graphs(report)
    return {"points": points, "opening": opening, "partitioned": partitioned}


def partitioned_graphs(report: Report) -> list[int]:
    """The graph that each group's delegates chose their operators from."""
    delegations = (group.delegation for group in report.groups if group.delegation)
    found = (partitioned_graph(each, report.passes) for each in delegations)
    return [index for index in found if index is not None]


def graph_ids(report: Report) -> list[int]:
    eager = [EAGER] if report.traced_graph else []
    return eager + [
        index
        for index, record in enumerate(report.passes)
        if record.after and (record.changed or record.error or index == 0)
    ]


def initial_graph_id(report: Report) -> int | None:
    """The eager run if the export failed, else what the first group's export gave.

    Once it is partitioned a graph hides its operators, so the one before is drawn.
    """
    found, log = graph_ids(report), report.passes
    if EAGER in found or not found:
        return next(iter(found), None)
    if partitioned := partitioned_graphs(report):
        return partitioned[0]
    first = log[found[0]]
    # If the exporter is the first stage, later ones only show what lowering would do.
    exported = [
        index
        for index in found
        if log[index].group == first.group
        and (report.exporter_title != first.stage or log[index].stage == first.stage)
    ]
    return max(exported, key=lambda index: (-log[index].depth, index))


def graph_at(report: Report, graph_id: int, *, keep: str | None = None) -> Snapshot:
    """The graph without its weights and bookkeeping nodes, except the node ``keep``."""
    if graph_id == EAGER:
        return report.traced_graph or Snapshot("eager")
    graph = report.passes[graph_id].after
    shown = ShownGraph(report.passes, graph_id, "after")
    names = shown.input_names
    given = _root_inputs(report, report.passes[graph_id].group)
    format_shape = shape_formatter(report, graph_id)

    def is_clutter(node: GraphNode) -> bool:
        name = names.get(node.name, "")
        lifted = name.startswith(_WEIGHTS) and name not in given
        return lifted or node.opcode == "get_attr" or node.target in _BOOKKEEPING

    def named(node: GraphNode) -> GraphNode:
        shape, (module, location) = format_shape(node.shape), shown.sources(node)[0]
        if node.opcode == "placeholder":
            return replace(node, shape=shape, target=names.get(node.name, node.name))
        if (shape, module, location) == (node.shape, node.module, node.location):
            return node
        return replace(node, shape=shape, module=module, location=location)

    kept = (node for node in graph.nodes if node.name == keep or not is_clutter(node))
    return Snapshot(graph.dialect, tuple(map(named, kept)))


def shape_formatter(report: Report, graph_id: int) -> Callable[[str], str]:
    """A function that names symbols as the module table does: ``s72`` as ``batch``."""
    record = report.passes[graph_id]
    given = _root_inputs(report, record.group)
    names = ShownGraph(report.passes, graph_id, "after").input_names
    dims = {
        symbol: dim
        for node in record.after.nodes
        if (tensor := given.get(names.get(node.name, "")))
        for symbol, dim in zip(_sizes(node.shape), tensor.dims, strict=False)
        if _SYMBOL.fullmatch(symbol) and dim.isidentifier()
    }
    return cache(partial(_SYMBOL.sub, lambda found: dims.get(found[0], found[0])))


def _root_inputs(report: Report, group: int) -> dict[str, TensorInfo]:
    """The model's arguments by name, in the input set that a group exported from."""
    example = report.groups[group].example if group < len(report.groups) else 0
    calls = report.modules[""].calls if "" in report.modules else ()
    return {t.name: t for c in calls if c.input_set == example for t in c.inputs}


def _sizes(shape: str) -> list[str]:
    return shape.partition("[")[2].rstrip("]").split(", ")
