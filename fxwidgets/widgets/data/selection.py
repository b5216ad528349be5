"""The module, pass, node and line to select for a culprit, limit or searched item."""

from collections.abc import Sequence

from fxwidgets.records.bisections import Bisection, Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.graphs import GraphNode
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
    """The last outermost pass whose graph has the first and last of these nodes."""
    ends = [*items[:1], *items[-1:]]
    for index in sorted(range(len(log)), key=lambda index: (log[index].depth, -index)):
        record = log[index]
        if record.changed and all(
            any(is_node(item, node) for node in record.after.nodes) for item in ends
        ):
            return index
    return None


def item_passes(search: Bisection, log: PassLog) -> list[int | None]:
    """For each item of a search, the pass that it is or that holds it."""
    if search.over != "passes":
        holder = pass_containing(search.items, log) if search.over == "nodes" else None
        return [holder] * len(search.items)
    indices: list[int | None] = []
    start = 0
    for item in search.items:
        later = (i for i in range(start, len(log)) if log[i].name == item.name)
        index = next((i for i in later if log[i].changed), None)
        indices.append(index)
        start = start if index is None else index + 1
    return indices
