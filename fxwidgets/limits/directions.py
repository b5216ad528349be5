"""The ways in which a probe can change the sizes of a group's inputs."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

from fxwidgets.checking.dynamic_sizes import DynamicSize, InputAxis, dynamic_sizes
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat.dims import DeclaredDim, declared_dim
from fxwidgets.eager.dimensions import Axis, role
from fxwidgets.eager.shape_specs import tensors_of

Sizes = Mapping[InputAxis, int]
"""The size of each dynamic axis."""

# An input that describes another one, and is invalid unless their sizes correspond.
_COMPANION = re.compile(r"mask|position|type_ids|segment_ids|labels")
_CACHE = re.compile(r"past|cache")


@dataclass(frozen=True, eq=False)
class Direction:
    """One named size, and the axes that change with it.

    Attributes:
        start: Its value in the example, and ``seen`` in each input set.
        slopes: How much each axis grows when it grows by one.
        partner: If it separates axes that were equal in every input set, the name of
            the one that stays.
        fallbacks: The same, with further axes that may have to follow it.
        coupled: In a fallback, the directions that follow it, with their slopes.
    """

    name: str
    start: int
    seen: tuple[int, ...]
    slopes: Mapping[InputAxis, int]
    declared: DeclaredDim
    partner: str | None = None
    fallbacks: tuple["Direction", ...] = ()
    coupled: Mapping["Direction", int] = field(default_factory=dict)

    def followers(self, value: int) -> "Moves":
        """The values that the ``coupled`` directions take."""
        return {d: d.start + k * (value - self.start) for d, k in self.coupled.items()}

    @property
    def is_first_axis(self) -> bool:
        return all(axis == 0 for _, axis in self.slopes)

    @property
    def stride(self) -> int:
        """A step from ``start`` that keeps any divisibility that the sizes show."""
        return math.gcd(*(size - self.start for size in self.seen)) or self.start or 1


Moves = Mapping[Direction, int]
"""The directions that a probe changes, each with its new value."""


class _DynamicAxis:
    """A dynamic size, with those that must change when it does."""

    def __init__(self, position: int, size: DynamicSize, bounded: Any) -> None:
        self.key: InputAxis = position, size.axis
        self.tensor, self.sizes, self.own_name = size.input, size.values, str(size)
        self.declared = declared_dim(size.declared)
        if bounded is not None:  # It narrows the range, and declares nothing.
            self.declared = replace(self.declared, high=declared_dim(bounded).high)
        self.followers: list[_DynamicAxis] = []
        if size.axis is None:
            self.role = size.input
        elif size.rank == 1 and "position" in size.input:
            self.role = "seq"
        else:
            self.role = role(size.input, size.axis, size.rank)


class SizeSpace:
    """The dynamic axes of one export.

    Args:
        names: The module table's names for the axes.

    Attributes:
        example: The sizes that probes start from.
        directions: One for each named size.
        splits: Those that make axes unequal which were equal in every input set.
    """

    def __init__(self, request: ExportRequest, names: Mapping[Axis, str]) -> None:
        sizes = dynamic_sizes(request, request.example_inputs)
        self._axes = {
            key: _DynamicAxis(key[0], size, request.bounds.get(key))
            for key, size in sizes.items()
        }
        self._shapes = [t.shape for t in tensors_of(request.example_inputs)]
        self.example = {key: axis.sizes[0] for key, axis in self._axes.items()}
        alike: dict[Hashable, list[_DynamicAxis]] = defaultdict(list)
        for axis in _leaders([*self._axes.values()]):
            alike[axis.declared.root or (axis.role, axis.sizes)].append(axis)
        plain: list[Direction] = []
        for axes in alike.values():
            first, taken = axes[0], {each.name for each in plain}
            listed = names.get((first.tensor, first.key[1] or 0), first.role)
            name = first.declared.root or listed
            is_usable = name.isidentifier() and name not in taken
            plain.append(_direction(name if is_usable else first.own_name, axes))
        self.directions = [_with_fallbacks(each, plain) for each in plain]
        self.splits = [split for axes in alike.values() for split in _splits(axes)]

    def sizes(self, moves: Moves) -> Sizes:
        sizes = dict(self.example)
        for direction, value in moves.items():
            for key, slope in direction.slopes.items():
                sizes[key] += slope * (value - direction.start)
        return sizes

    def allows(self, sizes: Sizes) -> bool:
        """Whether no changed size is zero, or outside the range declared for it."""
        for key, size in sizes.items():
            dim = self._axes[key].declared
            root, rest = divmod(size - dim.offset, dim.scale)
            is_inside = size > 0 and not rest and dim.low <= root <= dim.high
            if size != self.example[key] and not is_inside:
                return False
        return True

    def growth(self, sizes: Sizes, since: Sizes) -> float:
        """The largest factor by which the number of elements of an input grows."""
        factors: dict[str, float] = defaultdict(lambda: 1.0)
        for key, size in sizes.items():
            factors[self._axes[key].tensor] *= max(1.0, size / max(since[key], 1))
        return max(factors.values(), default=1.0)

    def elements(self, sizes: Sizes) -> int:
        """The number of elements in the largest input."""
        return max(
            math.prod(sizes.get((at, axis), size) for axis, size in enumerate(shape))
            for at, shape in enumerate([*self._shapes, ()])
        )

    def name(self, key: InputAxis) -> str:
        """The name of the direction that an axis equals, or else the axis's own."""
        axis = self._axes[key]
        equal = (d for d in self.directions if (d.start, *d.seen) == axis.sizes)
        return next((d.name for d in equal if key in d.slopes), axis.own_name)

    def own_name(self, key: InputAxis) -> str:
        return self._axes[key].own_name


def _leaders(axes: Sequence[_DynamicAxis]) -> list[_DynamicAxis]:
    """The axes that can change alone. Those of masks and caches follow them."""

    def rank(axis: _DynamicAxis) -> int:
        name = axis.tensor.lower()
        return 2 if _COMPANION.search(name) else 1 if _CACHE.search(name) else 0

    leaders: list[_DynamicAxis] = []
    for axis in sorted(axes, key=rank):
        followed = _followed(axis, leaders) if rank(axis) else ()
        for leader in followed:
            leader.followers.append(axis)
        if not followed:
            leaders.append(axis)
    return leaders


def _followed(
    axis: _DynamicAxis, leaders: Sequence[_DynamicAxis]
) -> Sequence[_DynamicAxis]:
    """The leader that ``axis`` equals, or those that it is the sum of."""
    is_decoder = "decoder" in axis.tensor
    nearest = sorted(
        leaders,
        key=lambda each: (
            each.role != axis.role,
            ("decoder" in each.tensor) != is_decoder,
            each.key[0] > axis.key[0],
            abs(each.key[0] - axis.key[0]),
        ),
    )
    lengths = [each for each in nearest if each.role in ("seq", "past")]
    if axis.role == "past":
        nearest = lengths  # It may equal the batch size by chance.
    for terms in (*zip(nearest), *combinations(lengths, 2)):
        if axis.sizes == tuple(map(sum, zip(*(t.sizes for t in terms), strict=True))):
            return terms
    # A mask covers the cache and the new tokens, whose number may be fixed.
    for past in (each for each in lengths if each.role == "past" != axis.role):
        if len({a - b for a, b in zip(axis.sizes, past.sizes, strict=True)}) == 1:
            return [past]
    return ()


def _direction(name: str, axes: Sequence[_DynamicAxis]) -> Direction:
    dim = axes[0].declared
    start, *seen = ((size - dim.offset) // dim.scale for size in axes[0].sizes)
    slopes = {
        each.key: axis.declared.scale
        for axis in axes
        for each in (axis, *axis.followers)
    }
    return Direction(name, start, tuple(seen), slopes, dim)


def _splits(axes: Sequence[_DynamicAxis]) -> Iterator[Direction]:
    if axes[0].declared.root is None:
        for axis in axes[1:] if len(axes) < 3 else axes:
            partner = next(each for each in axes if each is not axis)
            yield replace(_direction(axis.own_name, [axis]), partner=partner.own_name)


def _with_fallbacks(own: Direction, directions: Sequence[Direction]) -> Direction:
    """Add the directions whose sizes depend on ``own``'s, though perhaps by chance."""
    related = {
        d: slope for d in directions if d is not own and (slope := _slope(own, d))
    }
    equal = [d for d in related if d.seen == own.seen]

    def joint(others: Sequence[Direction]) -> Direction:
        slopes: dict[InputAxis, int] = defaultdict(int, own.slopes)
        for other in others:
            for key, slope in other.slopes.items():
                slopes[key] += slope * related[other]
        return replace(
            own, slopes=dict(slopes), coupled={d: related[d] for d in others}
        )

    choices = dict.fromkeys([(*equal,), *zip(related), (*related,)])
    return replace(own, fallbacks=tuple(joint(each) for each in choices if each))


def _slope(own: Direction, other: Direction) -> int:
    """The integer ``k`` for which ``other`` is ``k * own + c`` in every set, or 0."""
    pairs = zip(own.seen, other.seen, strict=True)
    steps = [(a - own.start, b - other.start) for a, b in pairs]
    run, rise = max(steps, key=lambda step: abs(step[0]))
    if not run:  # One size each, so only a multiple can be guessed.
        run, rise = max(own.start, 1), other.start
    slope = rise // run
    return (
        slope
        if slope > 0 and all(a * slope == b for a, b in [(run, rise), *steps])
        else 0
    )
