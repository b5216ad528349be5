"""Identifying the same call of a module in different runs of a model."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from fxwidgets.eager.calls import ObservedCall

Address = tuple[tuple[str, int], ...]
"""A call and its callers, outermost first: each one's path, and how many calls of that
path its caller had made before. Skipping a call changes no other call's address."""


class CallStack:
    """Gives each call its address while a model runs."""

    def __init__(self) -> None:
        self._address: Address = ()
        self._callees: Counter[str] = Counter()

    @contextmanager
    def entered(self, path: str) -> Iterator[Address]:
        caller, siblings = self._address, self._callees
        self._address, self._callees = (*caller, (path, siblings[path])), Counter()
        siblings[path] += 1
        try:
            yield self._address
        finally:
            self._address, self._callees = caller, siblings


def by_address(calls: Iterable[ObservedCall]) -> dict[Address, list[ObservedCall]]:
    """The calls at each address, one for each input set that made it."""
    addresses: dict[ObservedCall | None, Address] = {None: ()}
    counts: Counter[object] = Counter()
    found: dict[Address, list[ObservedCall]] = {}
    for call in calls:
        key = call.input_set, call.caller, call.path
        addresses[call] = (*addresses[call.caller], (call.path, counts[key]))
        counts[key] += 1
        found.setdefault(addresses[call], []).append(call)
    return found
