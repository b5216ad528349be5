"""An export's guards as conditions on the inputs' sizes, and sizes that break them."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fxwidgets.checking.dynamic_sizes import InputAxis
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.guards import Guards
from fxwidgets.checking.observer import Guard
from fxwidgets.compat.symbols import Formula
from fxwidgets.limits.directions import Direction, Sizes, SizeSpace

MAX_SIZE = 1 << 24
_NEARBY = 16


@dataclass(frozen=True, eq=False)
class Condition:
    """A guard, with the input axis that each of its symbols stands for."""

    guard: Guard
    axes: Mapping[str, InputAxis]

    def holds(self, sizes: Sizes) -> bool:
        return self._value(self.guard.condition, sizes) != 0

    @property
    def equates_axes(self) -> bool:
        return len(self.axes) > 1 and self.guard.condition.expression.is_Equality

    def reads(self, direction: Direction) -> bool:
        return not direction.slopes.keys().isdisjoint(self.axes.values())

    def fixes(self, space: SizeSpace, direction: Direction) -> bool:
        """Whether it specialises ``direction`` to its value in the example."""
        start = direction.start
        others = {2 * start, *range(max(1, start - _NEARBY), start + _NEARBY)} - {start}
        is_own = {*self.axes.values()} <= direction.slopes.keys()
        return is_own and not any(
            self.holds(space.sizes({direction: v})) for v in others
        )

    def breaking_values(self, space: SizeSpace, direction: Direction) -> list[int]:
        """Some values of ``direction`` at which it is false, the nearest first."""
        if not self.reads(direction):
            return []
        values = {*self._candidates(space, direction)}
        sizes = {value: space.sizes({direction: value}) for value in values}
        broken = (
            v for v in values if not self.holds(sizes[v]) and space.allows(sizes[v])
        )
        return sorted(broken, key=lambda v: (abs(v - direction.start), -v))

    def _candidates(self, space: SizeSpace, direction: Direction) -> Iterator[int]:
        start, condition = direction.start, self.guard.condition
        yield 1
        yield from range(start - _NEARBY, start + _NEARBY + 1)
        centres = [
            n for c in condition.constants if 1 < c < MAX_SIZE for n in (c, c + start)
        ]
        centres += [self._crossing(space, direction, m) for m in condition.margins]
        for centre in centres:
            aligned = centre + (start - centre) % direction.stride
            yield from (centre - 1, centre, centre + 1)
            yield from (aligned - direction.stride, aligned, aligned + direction.stride)

    def _crossing(self, space: SizeSpace, direction: Direction, margin: Formula) -> int:
        """The value at which ``margin`` changes sign, if it is monotonic."""

        def is_positive(value: int) -> bool:
            return (self._value(margin, space.sizes({direction: value})) or 0) > 0

        first, values = is_positive(1), range(1, MAX_SIZE)
        if is_positive(MAX_SIZE) == first:
            return 1
        return 1 + bisect_left(values, True, key=lambda v: is_positive(v) != first)

    def _value(self, formula: Formula, sizes: Sizes) -> int | None:
        given = {symbol: sizes[axis] for symbol, axis in self.axes.items()}
        return formula.value(self.guard.sizes | given)


def conditions_of(result: ExportResult) -> list[Condition]:
    """The distinct guards on dynamic axes, those of the user's own code first.

    One that a passing input set breaks is left out. It is from an abandoned trace, or
    makes no difference.
    """
    guards = Guards(result)
    found: dict[Formula, Condition] = {}
    harmless = (
        {g.condition for g in guards.broken(None)} if result.differences else set()
    )
    seen = (*result.observer.guards, *result.observer.lowering_guards)
    for guard in sorted(seen, key=lambda g: not g.is_direct):
        if guard.condition not in harmless and (axes := guards.input_axes(guard)):
            found.setdefault(guard.condition, Condition(guard, axes))
    return [*found.values()]
