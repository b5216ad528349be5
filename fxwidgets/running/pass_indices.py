"""Pointing at the report's passes, from a search that recorded an export of its own."""

from dataclasses import dataclass, replace

from fxwidgets.records.bisections import Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.events import Event, Searched
from fxwidgets.records.passes import PassLog


@dataclass(frozen=True)
class PassIndices:
    """Maps an index in a search's log to the same pass in one group of ``log``."""

    log: PassLog
    group: int

    def in_culprit(self, found: Culprit) -> Culprit:
        if found.pass_index is None:
            return found
        return replace(found, pass_index=self._index(found.pass_name, found.pass_index))

    def in_event(self, event: Event) -> Event:
        if not isinstance(event, Searched) or event.bisection.over != "passes":
            return event
        search = event.bisection
        items = tuple(map(self._in_item, search.items))
        culprits = [*map(self.in_culprit, search.culprits)]
        return replace(event, bisection=replace(search, items=items, culprits=culprits))

    def _in_item(self, item: Item) -> Item:
        if item.pass_index is None:
            return item
        return replace(item, pass_index=self._index(item.name, item.pass_index))

    def _index(self, name: str | None, index: int) -> int | None:
        """The nearest of that name: a part of the model may take fewer passes."""
        own = [i for i, record in enumerate(self.log) if record.group == self.group]
        wanted = (own[0] if own else 0) + index
        named = (i for i in own if self.log[i].name == name)
        return min(named, key=lambda i: abs(i - wanted), default=None)
