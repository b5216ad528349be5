"""Pointing a report's lines at the user's files, in place of the code of its fixes."""

from dataclasses import replace
from functools import cache

from fxwidgets.compat.sources import read_once
from fxwidgets.fixes.changes import FILE_PREFIX
from fxwidgets.fixes.workspace import Workspace
from fxwidgets.records.diagnostics import Diagnostics
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.report import Report


def relocated(workspace: Workspace, report: Report) -> Report:
    """A line that a fix wrote stands for the line that it replaced."""
    nodes: dict[int, GraphNode] = {}  # Snapshots share nodes, and passes snapshots.
    graphs: dict[int, Snapshot] = {}

    moved = cache(workspace.users_location)

    def node(old: GraphNode) -> GraphNode:
        if old.location is None or not old.location.file.startswith(FILE_PREFIX):
            return old
        return nodes.setdefault(id(old), replace(old, location=moved(old.location)))

    def graph(old: Snapshot) -> Snapshot:
        if id(old) not in graphs:
            graphs[id(old)] = replace(old, nodes=(*map(node, old.nodes),))
        return graphs[id(old)]

    with read_once():
        passes = (
            replace(p, before=graph(p.before), after=graph(p.after))
            for p in report.passes
        )
        found = (replace(d, location=moved(d.location)) for d in report.diagnostics)
        searches = [
            replace(each, culprits=[*map(workspace.in_users_files, each.culprits)])
            for each in report.bisections
        ]
        return replace(
            report,
            culprits=[*map(workspace.in_users_files, report.culprits)],
            limits=[*map(workspace.in_users_files, report.limits)],
            passes=replace(report.passes, records=(*passes,)),
            diagnostics=Diagnostics((*found,)),
            bisections=searches,
        )
