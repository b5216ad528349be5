"""Choosing the sizes to probe, from the export's guards and from common faults."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from fxwidgets.limits.causes import Cause, Causes, only_raises
from fxwidgets.limits.conditions import MAX_SIZE, Condition
from fxwidgets.limits.directions import Direction, Moves, SizeSpace
from fxwidgets.limits.probing import Probe, ProbeOutcome, Prober

_MAX_ATTEMPTS = 4  # To find sizes past a guard that the model accepts.
_MAX_SPLITS = 8
_NEAR = 4  # A probe that grows an input by more than this is left for last.
_MAX_ELEMENTS = 1 << 27  # A guard that only larger inputs break is about overflow.
_LARGE = {"batch": 64, "seq": 512, "past": 512}


class Failure(NamedTuple):
    """A probe that failed, or that was not tried though a guard says it would fail.

    Attributes:
        is_bound: Whether the size below passed, and no size above did.
    """

    cause: Cause
    probe: Probe
    is_bound: bool = False


class _Crossing(NamedTuple):
    """A size that breaks a guard, and all the guards that it breaks."""

    direction: Direction
    value: int
    broken: Sequence[Condition]


class SizeSearch:
    """Probes sizes, and collects the failures. It skips those that one explains.

    Args:
        enforces_guards: Whether the program checks the guards of operators too.

    Attributes:
        untried: The common sizes and ends of ranges that did not fit in the budget.
    """

    def __init__(
        self,
        space: SizeSpace,
        conditions: Sequence[Condition],
        prober: Prober,
        causes: Causes,
        *,
        enforces_guards: bool,
    ) -> None:
        self.failures: list[Failure] = []
        self.untried: list[Probe] = []
        self._space, self._conditions = space, conditions
        self._prober, self._causes = prober, causes
        self._enforces_guards = enforces_guards
        self._harmless: set[Condition] = set()
        self._broken_at: dict[tuple[int, ...], list[Condition]] = {}

    def run(self) -> None:
        """Probe all that could reveal a limit, the cheapest first."""
        crossings = {
            c: found for c in self._conditions if (found := self._crossings(c))
        }
        # A guard that can be broken alone goes first, so that its probe is about it.
        order = sorted(crossings, key=lambda c: len(crossings[c][0].broken))
        near = [c for c in order if self._growth(crossings[c][0]) <= _NEAR]
        for condition in near:
            self._cross(condition, crossings[condition])
        self._try_all(self._common_sizes())
        several = {d: 1 for d in self._space.directions if d.start > 1}
        if len(several) > 1 and not self.failures:
            self._probe(several)
        for condition in (c for c in order if c not in near):
            self._cross(condition, crossings[condition])
        ends = ((d, d.declared.high) for d in self._space.directions)
        self._try_all((d, int(high)) for d, high in ends if high < MAX_SIZE)

    def widen(self) -> None:
        """Probe sizes well above the user's, if the remaining time allows."""
        for direction in self._space.directions:
            large = max(_LARGE.get(direction.name, 0), 4 * max(direction.seen))
            aligned = large + (direction.start - large) % direction.stride
            if not self._try(direction, large):
                self._try(direction, aligned)
        # Torch records no guard after a test for size 1, as in `b == 1 and n > 8`.
        for batch in (d for d in self._space.directions if d.is_first_axis):
            for other in (d for d in self._space.directions if d is not batch):
                if 1 in self._agreed(batch) and self._agreed(other):
                    self._probe({batch: 1, other: max(self._agreed(other))})

    def narrow(self) -> None:
        """Bisect for the bound below each failure that no guard describes."""
        for index, (cause, probe, _) in enumerate(self.failures):
            is_described = cause.condition and cause.condition not in self._harmless
            if is_described or not probe.failed or len(probe.moves) != 1:
                continue
            ((direction, high),) = probe.moves.items()
            low = max({*direction.seen, *self._agreed(direction)})
            if direction.partner or cause.freezes_value or high < low:
                continue
            while high - low > 1:
                middle = self._prober.at({direction: (value := (low + high) // 2)})
                if middle.failed:
                    probe, high = middle, value
                elif middle.outcome is ProbeOutcome.AGREES:
                    low = value
                else:
                    break
            is_bound = high - low == 1 and self._prober.at({direction: high + 1}).failed
            self.failures[index] = Failure(
                replace(cause, condition=None), probe, is_bound
            )

    def _agreed(self, direction: Direction) -> set[int]:
        probes = self._prober.probes.values()
        agreed = (p.moves for p in probes if p.outcome is ProbeOutcome.AGREES)
        return {moves[direction] for moves in agreed if [*moves] == [direction]}

    def _common_sizes(self) -> Iterator[tuple[Direction, int]]:
        for direction in self._space.directions:
            yield direction, max(1, direction.declared.low)
        for split in self._space.splits[:_MAX_SPLITS]:
            yield split, split.start + 1
        for direction in self._space.directions:
            yield from ((direction, max(direction.seen) + step) for step in (1, 2))
            if min(direction.seen) > 3:  # Below a window's width, say.
                yield direction, 3

    def _try_all(self, sizes: Iterable[tuple[Direction, int]]) -> None:
        probes = (self._try(direction, value) for direction, value in sizes)
        self.untried += [p for p in probes if p and p.outcome is ProbeOutcome.UNTRIED]

    def _try(self, direction: Direction, value: int) -> Probe | None:
        """Probe one size. If the model refuses it, let related axes follow."""
        for each in (direction, *direction.fallbacks):
            probe = self._probe({each: value})
            if probe and probe.outcome is not ProbeOutcome.INVALID:
                return probe
        return None

    def _probe(self, moves: Moves) -> Probe | None:
        if not self._is_worthwhile(moves):
            return None
        known = len(self._prober.probes)
        probe = self._prober.at(moves)
        # A large size is reached through smaller ones, which are probes too.
        for new in islice(self._prober.probes.values(), known, None):
            broken = self._broken(new.moves)
            if new.outcome is ProbeOutcome.AGREES:
                self._harmless.update(broken)
            elif new.failed and not self._is_explained(broken):
                likely = sorted(broken, key=lambda c: c in self._harmless)
                self.failures.append(Failure(self._causes.of(new, likely), new))
        return probe

    def _cross(self, condition: Condition, crossings: Sequence[_Crossing]) -> None:
        """Probe both sides of a guard."""
        options = [c for c in crossings if self._is_worthwhile({c.direction: c.value})]
        for _ in range(_MAX_ATTEMPTS):
            if not options:
                return
            crossing, *options = options
            direction, value = crossing.direction, crossing.value
            probe = self._probe({direction: value})
            if probe is None:
                return
            if probe.outcome is not ProbeOutcome.INVALID:
                self._follow_up(condition, crossing, probe)
                return
            options = [
                c
                for c in options
                if c.direction is not direction
                or not (c.value - direction.start) % direction.stride
            ]

    def _follow_up(
        self, condition: Condition, crossing: _Crossing, probe: Probe
    ) -> None:
        direction, value, guard = crossing.direction, crossing.value, condition.guard
        is_larger = value > direction.start
        if probe.outcome in (ProbeOutcome.UNTRIED, ProbeOutcome.NOT_COMPARED):
            may_refuse = self._enforces_guards and probe.outcome is ProbeOutcome.UNTRIED
            probe = replace(probe, outcome=ProbeOutcome.UNTRIED)
            matters = guard.is_direct or may_refuse
            if matters and not only_raises(guard.place.location):
                probe = self._prober.with_inputs(probe)
                if not self._prober.is_refused_by_model(probe):
                    self.failures.append(Failure(Cause(guard.place, condition), probe))
        elif probe.failed:
            self._probe({direction: value - 1 if is_larger else value + 1})
        elif guard.is_direct:  # Two branches may differ too little at their border.
            self._probe({direction: 2 * value if is_larger else value // 2})

    def _crossings(self, condition: Condition) -> list[_Crossing]:
        """Those that break the fewest other guards come first, then the nearest."""
        space, found = self._space, []
        fallbacks = (each for d in space.directions for each in d.fallbacks)
        for direction in (*space.directions, *space.splits, *fallbacks):
            for value in condition.breaking_values(space, direction):
                moves = {direction: value}
                if space.elements(space.sizes(moves)) <= _MAX_ELEMENTS:
                    found.append(_Crossing(direction, value, self._broken(moves)))
        return sorted(found, key=lambda crossing: len(crossing.broken))

    def _growth(self, crossing: _Crossing) -> float:
        sizes = self._space.sizes({crossing.direction: crossing.value})
        return self._space.growth(sizes, self._space.example)

    def _broken(self, moves: Moves) -> list[Condition]:
        sizes = self._space.sizes(moves)
        if (key := (*sizes.values(),)) not in self._broken_at:
            self._broken_at[key] = [c for c in self._conditions if not c.holds(sizes)]
        return self._broken_at[key]

    def _is_worthwhile(self, moves: Moves) -> bool:
        sizes, broken = self._space.sizes(moves), self._broken(moves)
        is_new = sizes != self._space.example and self._space.allows(sizes)
        return is_new and not (
            _is_accidental(moves, broken) or self._is_explained(broken)
        )

    def _is_explained(self, broken: Iterable[Condition]) -> bool:
        return not {f.cause.condition for f in self.failures}.isdisjoint(broken)


def _is_accidental(moves: Moves, broken: Sequence[Condition]) -> bool:
    """Whether sizes are unequal in a way that eager code would take only by accident.

    It broadcasts a size of 1, and a ``view`` with -1 absorbs another batch size.
    """
    by_operators = bool(broken) and not any(c.guard.is_direct for c in broken)
    separates = by_operators and any(c.equates_axes for c in broken)
    return any(
        (value == 1 and (direction.partner or separates))
        or (direction.partner and direction.is_first_axis and by_operators)
        for direction, value in moves.items()
    )
