"""How each pass changed each node, from which the front end builds node histories."""

from collections.abc import Iterator, Sequence

from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.passes import PassLog
from fxwidgets.widgets.data.diffs import NodeWriter
from fxwidgets.widgets.data.encoding import Json

_Link = tuple[str, Sequence[GraphNode], Sequence[GraphNode]]


def lineage_data(log: PassLog) -> Json:
    """For each pass, links from nodes before to nodes after. Others are unchanged.

    A step ``begins`` a pipeline if no recorded pass gave its input graph. Its links
    then introduce every node of that graph.
    """
    write = NodeWriter()
    steps = []

    def add(index: int, links: list[_Link], *, begins: bool) -> None:
        written = [[k, [*map(write, b)], [*map(write, a)]] for k, b, a in links]
        steps.append({"pass": index, "begins": begins, "links": written})

    latest: Snapshot | None = None
    for index in log.leaves():
        record = log[index]
        if record.before is not latest and record.before != latest:
            given: list[_Link] = [("given", (), (n,)) for n in record.before.nodes]
            add(index, given, begins=True)
        if record.before is not record.after:
            add(index, list(_links(record.diff)), begins=False)
        latest = record.after
    return {"steps": steps, **write.tables()}


def _links(diff: GraphDiff) -> Iterator[_Link]:
    for replacement in diff.replacements:
        yield "replaced", replacement.before, replacement.after
    gone = {node.name for r in diff.replacements for node in r.before}
    new = {node.name for r in diff.replacements for node in r.after}
    for row in diff.rows:
        before, after = row.before, row.after
        if before and after:
            if row.kind != "same":
                kind = "rewired" if row.aspects == ("inputs",) else row.kind
                yield kind, (before,), (after,)
            elif before.name != after.name:
                yield "renamed", (before,), (after,)
        elif before and before.name not in gone:
            yield "removed", (before,), ()
        elif after and after.name not in new:
            yield "added", (), (after,)
