"""Names for the dimensions that differ between input sets, guessed from their sizes."""

from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from math import inf

from fxwidgets.eager.calls import TensorSummary

Sizes = tuple[int, ...]
"""One dimension's size on each input set of a group."""

Axis = tuple[str, int]
"""A tensor's name and the index of one of its axes."""

_CACHE_WORDS = ("past", "cache")
_LENGTHS = ("seq", "past")
_SPATIAL = {4: ("height", "width"), 5: ("depth", "height", "width")}
_MAX_RELATED = 8  # Formulas combine pairs of names, so their number is capped.


class Dimensions:
    """The dynamic dimensions of one group of input sets.

    Attributes:
        axes: The name of each axis of the model's inputs whose size differs.
    """

    def __init__(self, inputs: Sequence[dict[str, TensorSummary]]) -> None:
        self.axes: dict[Axis, str] = {}
        self._named: dict[str, Sizes] = {}
        self._formulas: dict[tuple[Sizes, bool], str] = {}
        varying = [
            (sizes, name, axis)
            for name in inputs[0]
            for axis, sizes in enumerate(sizes_of([each.get(name) for each in inputs]))
            if len(set(sizes)) > 1
        ]
        # The smallest first, so that a sum finds its terms already named.
        for sizes, name, axis in sorted(varying, key=lambda item: sum(item[0])):
            wanted = role(name, axis, len(inputs[0][name].shape))
            self.axes[name, axis] = self._name(sizes, wanted)

    def guess(self, sizes: Sizes, axis: int) -> str:
        """The simplest formula that gives these sizes; ``?`` if none does."""
        if len(set(sizes)) == 1:
            return str(sizes[0])
        if (key := (sizes, axis == 0)) not in self._formulas:
            self._formulas[key] = next(formulas(sizes, self._named, axis == 0), "?")
        return self._formulas[key]

    def _name(self, sizes: Sizes, wanted: str) -> str:
        if self._named.get(wanted) == sizes:
            return wanted
        lengths = {k: v for k, v in self._named.items() if k.startswith(_LENGTHS)}
        if wanted == "seq" and (formula := next(_sums(sizes, lengths), None)):
            return formula
        taken = sum(name.rstrip("0123456789") == wanted for name in self._named)
        name = f"{wanted}{taken + 1}" if taken else wanted
        self._named[name] = sizes
        return name


def sizes_of(tensors: Sequence[TensorSummary | None]) -> list[Sizes]:
    """The sizes of each axis; empty if the tensor is missing or changes rank."""
    shapes = [tensor.shape for tensor in tensors if tensor is not None]
    if len(shapes) < len(tensors) or len({len(shape) for shape in shapes}) > 1:
        return []
    return list(zip(*shapes, strict=True))


def role(name: str, axis: int, rank: int) -> str:
    """The conventional name for an axis of an input, such as ``batch``."""
    if axis == 0:
        return "batch"
    if any(word in name.lower() for word in _CACHE_WORDS) and axis == rank - 2:
        return "past"
    if rank in _SPATIAL and axis >= 2 and "mask" not in name:
        return _SPATIAL[rank][axis - 2]
    return "seq" if axis == 1 or rank <= 4 else "dim"


def formulas(sizes: Sizes, named: dict[str, Sizes], is_first: bool) -> Iterator[str]:
    """Formulas that fit, the likeliest first, since few input sets allow many."""
    yield from (name for name, known in named.items() if known == sizes)
    related = dict([*named.items()][:_MAX_RELATED])
    products = {
        f"{a}*{b}": tuple(x * y for x, y in zip(related[a], related[b], strict=True))
        for a, b in combinations_with_replacement(related, 2)
    }
    lengths = {name: known for name, known in related.items() if name != "batch"}
    yield from _sums(sizes, lengths, most=0)
    yield from _multiples(sizes, (related if is_first else lengths) | products)
    yield from _sums(sizes, lengths)
    for name, known in lengths.items():
        divisor = round(max(known) / max(*sizes, 1))
        if divisor > 1 and sizes == tuple(size // divisor for size in known):
            yield f"{name}//{divisor}"
        if divisor > 1 and sizes == tuple(-(-size // divisor) for size in known):
            yield f"({name}+{divisor - 1})//{divisor}"
    yield from _multiples(sizes, related)
    yield from _sums(sizes, related)


def _sums(sizes: Sizes, named: dict[str, Sizes], most: float = inf) -> Iterator[str]:
    """A name, a sum of two, or a name plus a constant of at most ``most``."""
    yield from (name for name, known in named.items() if known == sizes)
    for a, b in combinations(sorted(named), 2):
        if sizes == tuple(map(sum, zip(named[a], named[b], strict=True))):
            yield f"{a}+{b}"
    for name, known in named.items():
        offsets = {size - other for size, other in zip(sizes, known, strict=True)}
        if len(offsets) == 1 and abs(min(offsets)) <= most:
            yield f"{name}{offsets.pop():+}"


def _multiples(sizes: Sizes, named: dict[str, Sizes]) -> Iterator[str]:
    for name, known in named.items():
        factor = max(sizes) // max(*known, 1)
        if factor and sizes == tuple(factor * size for size in known):
            yield name if factor == 1 else f"{factor}*{name}"
