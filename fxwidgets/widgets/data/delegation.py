"""Where each node of a graph runs, and the operators that were left behind."""

from collections.abc import Iterable

from fxwidgets.records.delegation import Delegation
from fxwidgets.records.diffing.links import links_of
from fxwidgets.records.lineage import lineage_of
from fxwidgets.records.passes import PassLog, PassRecord
from fxwidgets.records.report import Report
from fxwidgets.reports.delegation import left_behind, module_label
from fxwidgets.widgets.data.encoding import Json
from fxwidgets.widgets.data.source import line_data

Operators = dict[str, set[int]]
"""By a node's name, what it is, was or became in ``Delegation.operators``."""

_Links = list[tuple[list[str], list[str]]]


def left_behind_data(delegation: Delegation | None, report: Report) -> list[Json]:
    if delegation is None:
        return []
    graph = partitioned_graph(delegation, report.passes)
    return [
        {
            "op": row.op,
            "count": len(row.nodes),
            "line": line_data(row.location),
            "modules": [
                {
                    "label": module_label(node),
                    "selection": {
                        "module": node.module
                        if node.module in report.modules
                        else None,
                        "line": (at := row.location) and (at.file, at.line),
                        "node": None if graph is None else node.node,
                        "pass": graph,
                    },
                }
                for node in row.by_module
            ],
        }
        for row in left_behind(delegation)
    ]


def partitioned_graph(delegation: Delegation, log: PassLog) -> int | None:
    """The last pass to change the graph that was partitioned, if one was recorded."""
    index, lineage = delegation.pass_index, lineage_of(log)
    if index is None or not 0 <= index < len(log):
        return None
    for place in reversed(range(lineage.place(index, "before"))):
        if lineage.begins(place + 1):
            break
        if log[lineage.leaves[place]].changed:
            return lineage.leaves[place]
    return None


def operators_in(delegation: Delegation, log: PassLog, graph_id: int) -> Operators:
    """The operators, followed along the links to the graph after another pass.

    Later graphs have only those left behind. No diff shows which call of a delegate
    has taken the place of the others.
    """
    index, lineage = delegation.pass_index, lineage_of(log)
    if index is None or not 0 <= index < len(log):
        return {}
    start, end = lineage.place(index, "before"), lineage.place(graph_id, "after")
    operators = delegation.operators
    found = {each.node: {number} for number, each in enumerate(operators)}
    if end <= start:
        if any(map(lineage.begins, range(end, start + 1))):
            return {}
        for leaf in reversed(lineage.leaves[end:start]):
            found = _followed(found, [(new, old) for old, new in _links(log[leaf])])
        return found
    if any(map(lineage.begins, range(start + 1, end))):
        return {}
    found = {each.node: found[each.node] for each in delegation.left_behind}
    for leaf in lineage.leaves[start:end]:
        found = _followed(found, _links(log[leaf]))
    return {
        node.name: numbers
        for node in log[graph_id].after.nodes
        if (numbers := found.get(node.name))
        and any(node.target.startswith(operators[number].op) for number in numbers)
    }


def placement(delegation: Delegation, operators: Iterable[int]) -> Json | None:
    """How many of these operators are delegated, and to which partitions."""
    taken = [delegation.operators[number].partition for number in operators]
    if not taken:
        return None
    known = range(len(delegation.partitions))
    numbers = sorted(each for each in set(taken) if each is not None and each in known)
    return {
        "operators": len(taken),
        "delegated": len(taken) - taken.count(None),
        "partitions": [(n + 1, delegation.partitions[n]) for n in numbers],
    }


def _links(record: PassRecord) -> _Links:
    links = () if record.before is record.after else links_of(record.diff)
    return [([n.name for n in a], [n.name for n in b]) for _, a, b in links]


def _followed(found: Operators, links: _Links) -> Operators:
    linked = {name for sources, _ in links for name in sources}
    followed = {name: each for name, each in found.items() if name not in linked}
    for sources, targets in links:
        operators = {number for name in sources for number in found.get(name, ())}
        for name in targets if operators else ():
            followed[name] = followed.get(name, set()) | operators
    return followed
