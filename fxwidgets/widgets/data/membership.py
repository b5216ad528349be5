"""Whether a selected node or line can stay selected along with a module."""

from collections.abc import Iterable, Iterator

from fxwidgets.records.graphs import GraphNode
from fxwidgets.records.modules import is_within
from fxwidgets.records.report import Report


def is_node_outside(report: Report, name: str, module: str | None) -> bool:
    """Whether the report has nodes of this name, and none of them is in the module.

    Any graph counts, since a linked view may have another pass selected.
    """
    items = (item for search in report.bisections for item in search.items)
    owners = {node.module for node in _nodes(report) if node.name == name}
    owners |= {item.module for item in items if item.name == name}
    owners |= {c.module for c in report.culprits if c.node == name}
    return _all_outside(owners, module)


def is_line_outside(report: Report, file: str, line: int, module: str | None) -> bool:
    """Whether the report knows which modules run this line, and all are outside."""
    owners = {
        node.module
        for node in _nodes(report)
        if (at := node.location) and (at.file, at.line) == (file, line)
    }
    owners |= {
        record.path
        for record in report.modules.values()
        if (source := record.source)
        and source.file == file
        and 0 <= line - source.first_line < len(source.lines)
    }
    owners |= {c.module for c in report.culprits if (c.file, c.line) == (file, line)}
    owners |= {c.module for c in report.limits if (c.file, c.line) == (file, line)}
    return _all_outside(owners, module)


def _all_outside(owners: Iterable[str | None], module: str | None) -> bool:
    inside = [
        not owner if module is None else is_within(owner or "", module)
        for owner in owners
    ]
    return bool(inside) and not any(inside)


def _nodes(report: Report) -> Iterator[GraphNode]:
    graphs = [graph for r in report.passes for graph in (r.before, r.after)]
    distinct = {id(graph): graph for graph in (*graphs, report.traced_graph) if graph}
    return (node for graph in distinct.values() for node in graph.nodes)
