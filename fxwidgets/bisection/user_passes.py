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
    checked = [record for record in log if record.difference or record.error]
    atol = max((r.difference.atol for r in checked if r.difference), default=None)
    title, items = "Your passes, each against the graph before it", map(_item, checked)
    start = Bisection("passes", "sequential", title, tuple(items), tolerance=atol)
    search = Search(start, listen)
    for index, record in enumerate(checked):
        search.record(
            [(index, index + 1)],
            f"pass {record.name}",
            record.error or [*filter(None, [record.difference])],
            remaining=len(checked) - index - 1,
        )
    return search.finish(culprits)


def _item(record: PassRecord) -> Item:
    return with_errors(Item(record.name, record.stage), own=record.difference)
