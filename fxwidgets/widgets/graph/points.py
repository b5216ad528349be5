"""The points of a report at which there is a graph to draw, and those graphs."""

import re

from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.report import Report

EAGER = -1
"""The point that stands for the eager run. Any other is the index of a pass."""

# How torch.export names the parameters, buffers and constants that it makes inputs,
# and how it names every input until it gets to that.
_LIFTED = ("p_", "b_", "c_")
_ANONYMOUS = re.compile(r"arg\d+_\d+")


def points(report: Report) -> list[int]:
    eager = [EAGER] if report.traced_graph else []
    return eager + [
        index
        for index, record in enumerate(report.passes)
        if record.after and (record.changed or record.error or index == 0)
    ]


def opening_point(report: Report) -> int | None:
    """The eager run if the export failed, else what the first group's export gave."""
    found, log = points(report), report.passes
    if EAGER in found or not found:
        return next(iter(found), None)
    first = log[found[0]]
    # For torch.export, the stages after the first only show what lowering would do.
    exported = [
        index
        for index in found
        if log[index].group == first.group
        and (report.exporter != "fx" or log[index].stage == first.stage)
    ]
    return max(exported, key=lambda index: (-log[index].depth, index))


def graph_at(report: Report, point: int, *, keep: str | None = None) -> Snapshot:
    """The graph without its weights, which would double the boxes, except ``keep``."""
    if point == EAGER:
        return report.traced_graph or Snapshot("eager")
    graph = report.passes[point].after
    names = _input_names(report, point)
    calls = report.modules[""].calls if "" in report.modules else ()
    given = {tensor.name for call in calls for tensor in call.inputs}

    def is_weight(node: GraphNode) -> bool:
        name = names.get(node.name, "")
        lifted = name.startswith(_LIFTED) and name not in given
        return lifted or node.opcode == "get_attr"

    kept = (node for node in graph.nodes if node.name == keep or not is_weight(node))
    return Snapshot(graph.dialect, tuple(kept))


def _input_names(report: Report, point: int) -> dict[str, str]:
    """What each input is called once the outermost pass around ``point`` has ended."""
    log = report.passes
    outermost = next((i for i in range(point, -1, -1) if log[i].depth == 0), point)
    now, later = _inputs(log[point].after), _inputs(log[outermost].after)
    anonymous = len(now) == len(later) and any(map(_ANONYMOUS.fullmatch, now))
    return dict(zip(now, later if anonymous else now, strict=True))


def _inputs(graph: Snapshot) -> list[str]:
    return [n.name for n in graph.nodes if n.opcode == "placeholder" and not n.scope]
