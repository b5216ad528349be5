"""The comparisons made after each of the user's passes, shown as a search."""

from collections.abc import Sequence

from fxwidgets.bisection.search import Search
from fxwidgets.records.bisections import Bisection, Item, with_errors
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.events import Listener, ignore
from fxwidgets.records.passes import PassLog, PassRecord


def user_pass_search(
    log: PassLog, culprits: Sequence[Culprit], listen: Listener = ignore
) -> Bisection:
    """A step for each pass that raised, or was compared with the graph before."""
    items = {i: _item(i, r) for i, r in enumerate(log) if r.difference or r.error}
    checked = [log[index] for index in items]
    atol = max((r.difference.atol for r in checked if r.difference), default=None)
    title = "Your passes, each against the graph before it"
    start = Bisection("passes", "sequential", title, (*items.values(),), tolerance=atol)
    search = Search(start, listen)
    for index, record in enumerate(checked):
        search.record(
            [(index, index + 1)],
            f"pass {record.name}",
            record.error or [*filter(None, [record.difference])],
            remaining=len(checked) - index - 1,
        )
    return search.finish(culprits)


def _item(index: int, record: PassRecord) -> Item:
    item = Item(record.name, record.stage, pass_index=index)
    return with_errors(item, own=record.difference)
