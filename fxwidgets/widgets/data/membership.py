"""Whether a selected node or line can stay selected along with a module."""

from collections.abc import Iterable, Iterator
from itertools import chain

from fxwidgets.records.graphs import Snapshot
from fxwidgets.records.lineage import NodeSource, Side
from fxwidgets.records.modules import is_within
from fxwidgets.records.report import Report
from fxwidgets.widgets.data.nodes import ShownGraph


def is_node_outside(report: Report, name: str, module: str | None) -> bool:
    """Whether the report has nodes of this name, and none of them is in the module.

    Any graph counts, since a linked view may have another pass selected.
    """
    items = (item for search in report.bisections for item in search.items)
    return _all_outside(
        module,
        (culprit.module for culprit in report.culprits if culprit.node == name),
        (item.module for item in items if item.name == name),
        (source.module for source in _sources(report, name)),
    )


def is_line_outside(report: Report, file: str, line: int, module: str | None) -> bool:
    """Whether the report knows which modules run this line, and all are outside."""
    defining = (
        record.path
        for record in report.modules.values()
        if (source := record.source)
        and source.file == file
        and 0 <= line - source.first_line < len(source.lines)
    )
    running = (
        source.module
        for source in _sources(report)
        if (at := source.location) and (at.file, at.line) == (file, line)
    )
    return _all_outside(
        module,
        (c.module for c in report.culprits if (c.file, c.line) == (file, line)),
        (c.module for c in report.limits if (c.file, c.line) == (file, line)),
        defining,
        running,
    )


def _all_outside(module: str | None, *owners: Iterable[str | None]) -> bool:
    """It stops at the first that is inside, so a click does not scan every graph."""
    is_known = False
    for owner in chain(*owners):
        if not owner if module is None else is_within(owner or "", module):
            return False
        is_known = True
    return is_known


def _sources(report: Report, name: str | None = None) -> Iterator[NodeSource]:
    """Those of the nodes that have this name, or else of all, in every graph."""
    log = report.passes
    graphs: dict[int, tuple[Snapshot, int, Side]] = {}
    for index in log.leaves():
        graphs.setdefault(id(log[index].before), (log[index].before, index, "before"))
        graphs.setdefault(id(log[index].after), (log[index].after, index, "after"))
    for graph, index, side in graphs.values():
        shown = ShownGraph(log, index, side)
        for node in graph.nodes:
            if name in (None, node.name):
                yield from shown.sources(node)
    for node in report.traced_graph.nodes if report.traced_graph else ():
        if name in (None, node.name):
            yield NodeSource(node.module, node.location)
