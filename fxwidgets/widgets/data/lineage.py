"""How each pass changed each node, by which the front end follows a node."""

from collections.abc import Iterable

from fxwidgets.records.diffing.links import Link, links_of
from fxwidgets.records.lineage import Side, lineage_of
from fxwidgets.records.passes import PassLog
from fxwidgets.widgets.data.encoding import Json
from fxwidgets.widgets.data.nodes import NodeWriter, ShownGraph


def lineage_data(log: PassLog) -> Json:
    """For each pass, links from nodes before to nodes after. Others are unchanged.

    A step ``begins`` a pipeline if no recorded pass gave its input graph. Its links
    then introduce every node of that graph.
    """
    write, lineage = NodeWriter(), lineage_of(log)

    def step(index: int, links: Iterable[Link], result: Side) -> Json:
        old, new = ShownGraph(log, index, "before"), ShownGraph(log, index, result)
        written = [
            [kind, [write(n, old) for n in before], [write(n, new) for n in after]]
            for kind, before, after in links
        ]
        return {"pass": index, "begins": result == "before", "links": written}

    steps = []
    for place, index in enumerate(lineage.leaves):
        record = log[index]
        if lineage.begins(place):
            given = (Link("given", (), (node,)) for node in record.before.nodes)
            steps.append(step(index, given, "before"))
        if record.before is not record.after:
            steps.append(step(index, links_of(record.diff), "after"))
    return {"steps": steps, **write.tables()}
