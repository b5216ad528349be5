"""The search methods, which choose the slices to try. They know nothing of graphs.

Each takes the units to search and a test of whether some of them fail together, and
yields groups that fail. A group has one unit unless no part of it was seen to fail.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from fxwidgets.bisection.search import Range, halve

T = TypeVar("T")
Fails = Callable[[Sequence[T]], bool]

# Trimming a group's ends takes a few tries. Thinning its middle can take one for each
# unit, and a try can be a whole compilation.
MAX_THINNING_TRIES = 48


def binary(units: Sequence[T], fails: Fails[T]) -> Iterator[Sequence[T]]:
    """Halve whatever fails. Then try what is left, in case one fault hid another."""
    rest = list(units)

    def fails_between(span: Range) -> bool:
        return fails(rest[span[0] : span[1]])

    while rest and fails(rest):
        found: list[T] = []
        for start, stop in halve((0, len(rest)), fails_between):
            group = smallest(rest[start:stop], fails)
            found += group
            yield group
        rest = [unit for unit in rest if unit not in found]


def alone(units: Sequence[T], fails: Fails[T]) -> Iterator[Sequence[T]]:
    """Try each unit alone, and no group."""
    return ([unit] for unit in units if fails([unit]))


def sequential(units: Sequence[T], fails: Fails[T]) -> Iterator[Sequence[T]]:
    """Try each unit alone, and then those that passed together."""
    passing = []
    for unit in units:
        if fails([unit]):
            yield [unit]
        else:
            passing.append(unit)
    yield from binary(passing, fails)


def accumulate(units: Sequence[T], fails: Fails[T]) -> Iterator[Sequence[T]]:
    """Grow a prefix until it fails, and go on without the unit that made it fail."""
    prefix: list[T] = []
    for unit in units:
        if fails([*prefix, unit]):
            yield [unit] if fails([unit]) else smallest([*prefix, unit], fails)
        else:
            prefix.append(unit)


def smallest(group: Sequence[T], fails: Fails[T]) -> Sequence[T]:
    """A part of a failing group that still fails, and as small as can be found."""
    stop = first_true(1, len(group), lambda n: fails(group[:n]))
    kept = first_true(1, stop, lambda n: fails(group[stop - n : stop]))
    group = list(group[stop - kept : stop])
    tries, size = 0, len(group) - 2
    while size > 0:
        start = 1
        while start < len(group) - 1 and tries < MAX_THINNING_TRIES:
            thinner = group[:start] + group[min(start + size, len(group) - 1) :]
            tries += 1
            if fails(thinner):
                group = thinner
            else:
                start += size
        size //= 2
    return group


def first_true(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """The least number from ``low`` to ``high`` that holds, given that ``high`` does.

    Even if the test is not monotonic, the answer holds and the one before it does not.

    >>> first_true(0, 100, lambda n: n * n > 50)
    8
    """
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return high
