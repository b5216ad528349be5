"""The module, pass, node and line to select for a culprit, limit or searched item."""

from collections.abc import Sequence

from fxwidgets.records.bisections import Bisection, Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.limits import Limit
from fxwidgets.records.passes import PassLog
from fxwidgets.records.report import Report
from fxwidgets.widgets.data.encoding import Json


def culprit_selection(culprit: Culprit, report: Report) -> Json:
    """The selection that shows a culprit in every tab."""
    node, index = culprit.node, culprit.pass_index
    if index is None and node is not None:
        item = Item(node, culprit.op or "", culprit.module)
        index = pass_containing([item], report.passes)
    located = culprit.file is not None and culprit.line is not None
    return {
        "module": culprit.module,
        "line": (culprit.file, culprit.line) if located and node else None,
        "node": node,
        "pass": index,
    }


def limit_selection(limit: Limit, report: Report) -> Json:
    """The selection that shows a limit's line in every tab."""
    located = limit.file is not None and limit.line is not None
    return {
        "module": limit.module if limit.module in report.modules else None,
        "line": (limit.file, limit.line) if located else None,
        "node": None,
    }


def initial_selection(report: Report) -> Json:
    """The first culprit, if there is one."""
    return culprit_selection(report.culprits[0], report) if report.culprits else {}


def is_node(item: Item, node: GraphNode) -> bool:
    """Whether ``item`` is ``node``. A retrace can reuse a name for another node."""
    return (
        item.name == node.name
        and node.target.startswith(item.label)
        and item.module in (None, node.module)
    )


def pass_containing(items: Sequence[Item], log: PassLog) -> int | None:
    """The pass whose diff best shows the first and last of these nodes.

    That is the one that failed on them or translated them, or else the last to change
    a graph that has them.
    """

    def holds(graph: Snapshot) -> bool:
        ends = *items[:1], *items[-1:]
        return all(any(is_node(item, node) for node in graph.nodes) for item in ends)

    latest_first = log.leaves()[::-1]
    for index in latest_first:
        record = log[index]
        is_end = record.error or record.before.dialect != record.after.dialect
        if is_end and holds(record.before):
            return index
    holding = [i for i in latest_first if log[i].changed and holds(log[i].after)]
    changing = (i for i in holding if _changes_any(log[i].diff, items))
    return next(changing, next(iter(holding), None))


def _changes_any(diff: GraphDiff, items: Sequence[Item]) -> bool:
    names = {item.name for item in items}
    return any(r.after and r.after.name in names for r in diff.rows if r.kind != "same")


def item_passes(search: Bisection, log: PassLog) -> list[int | None]:
    """For each item of a search, the pass that it is or that holds it."""
    if search.over != "passes":
        holder = pass_containing(search.items, log) if search.over == "nodes" else None
        return [holder] * len(search.items)
    indices: list[int | None] = []
    start = 0
    for item in search.items:
        index = item.pass_index
        if index is None:  # A report from release 0.1.0 has only the names.
            later = (i for i in range(start, len(log)) if log[i].name == item.name)
            index = next(
                (i for i in later if log[i].changed or log[i].difference), None
            )
        indices.append(index if index is None or index < len(log) else None)
        start = start if index is None else index + 1
    return indices
