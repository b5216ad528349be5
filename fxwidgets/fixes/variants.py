"""Other inputs, made from recorded ones by changing their values or their sizes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial
from itertools import chain, islice, product
from typing import NamedTuple

import torch

from fxwidgets.checking.request import ExportRequest
from fxwidgets.eager.shape_specs import sizes_by_axis, tensors_of
from fxwidgets.limits.resizing import resizing, with_tensors
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import size_in_bytes

MAX_SIZE = 1 << 14
MAX_SINGLED_OUT = 6

_Change = Callable[[torch.Tensor], torch.Tensor]
_Axes = list[tuple[int, int]]


class Variant(NamedTuple):
    """An input set, made when it is needed.

    Attributes:
        label: How it differs from a recorded one, worded to follow "inputs".
    """

    label: str
    make: Callable[[], InputSet]
    is_resized: bool = False


def _noise(like: torch.Tensor, shape: Iterable[int], seed: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn((*shape,), generator=generator, device="cpu").to(like)


def _redrawn(seed: int) -> _Change:
    return lambda t: _noise(t, t.shape, seed) * t.nan_to_num(0, 0, 0).abs().mean()


def _shifted(seed: int, scale: float) -> _Change:
    """By one vector for all rows, which no mean over the rows cancels."""
    return lambda t: t + scale * _noise(t, t.shape[-1:], seed)


def _with_first(value: float) -> _Change:
    def change(tensor: torch.Tensor) -> torch.Tensor:
        flat = tensor.flatten().clone()
        flat[:1] = value
        return flat.view(tensor.shape)

    return change


def _scaled(*factors: float) -> dict[str, _Change]:
    return {f"scaled by {each:g}": partial(torch.mul, other=each) for each in factors}


_ORDINARY: dict[str, _Change] = {"negated": torch.neg, "drawn anew": _redrawn(0)}
_MILD = _scaled(4, 0.1) | {
    "made positive": torch.abs,
    "made negative": lambda t: -t.abs(),
    "set to 0": torch.zeros_like,
}
_EXTREME = (
    {f"shifted at random ({n})": _shifted(n, 3) for n in range(4)}
    | _scaled(0.5, 2, 0.01, 30, -30, 1e-4, 1e3, -1e3, 1e-8)
    | {f"drawn anew ({n})": _redrawn(n) for n in range(1, 5)}
    | {f"shifted far ({n})": _shifted(n, 100) for n in range(4, 12)}
    | {f"shifted by {n}": partial(torch.add, other=n) for n in (1, -1, 100, -100)}
    | {"set to 1": torch.ones_like}
    | {"with a NaN": _with_first(torch.nan), "with an infinity": _with_first(torch.inf)}
    | _scaled(1e6, 1e10)
)
_OF_INTEGERS: dict[str, _Change] = {
    "set to 0": torch.zeros_like,
    "set to 1": torch.ones_like,
    "starting with 0": _with_first(0),
    "starting with 1": _with_first(1),
    "raised by 1": lambda t: t if t.dtype == torch.bool else t + 1,
    "lowered by 1": lambda t: t if t.dtype == torch.bool else t - 1,
    "inverted": lambda t: ~t,
    "times 4": lambda t: t if t.dtype == torch.bool else t * 4,
}


class Variants:
    """The variants of a request's input sets.

    Args:
        whole: The request for the whole model, whose dynamic axes may be declared.
        budget: The bytes that the mild ones may take.
    """

    def __init__(
        self, request: ExportRequest, whole: ExportRequest, budget: int
    ) -> None:
        self._module, self._example = request.module, request.example_inputs
        self._tensors = tensors_of(self._example)
        self._axes = _axes_that_move_together(request, whole)
        # A check holds its variants together, and the largest is about twice the size.
        self._room = budget // (2 * size_in_bytes(self._tensors) + 1)

    def ordinary(self) -> Iterator[Variant]:
        """Values that are as likely as the recorded ones."""
        return self._valued(_ORDINARY, self._positions(is_float=True))

    def mild(self) -> Iterator[Variant]:
        """Values and sizes that any rewrite must hold for."""
        resized = (self._resized(a, n, (1, n + 1, 2, 2 * n + 1)) for n, a in self._axes)
        valued = self._valued(_MILD, self._positions(is_float=True))
        return islice(chain(valued, *resized), self._room)

    def extreme(self, numbers: Set[int]) -> Iterator[Variant]:
        """What may take a path that no other does.

        Args:
            numbers: Those that the code compares with. One may be a size.
        """
        for size, axes in self._axes:
            near = {n + step for n in numbers for step in (-1, 0, 1)}
            sizes = sorted({3, 4, size - 1, size + 2, 4 * size, *near})
            yield from self._resized(axes, size, sizes)
        floats, integers = (
            self._positions(is_float=True),
            self._positions(is_float=False),
        )
        yield from self._valued(_EXTREME, floats)
        for position in integers[:MAX_SINGLED_OUT]:
            yield from self._valued(_OF_INTEGERS, [position], "with integers ")
        for position in floats[:MAX_SINGLED_OUT] if floats[1:] else ():
            changes = _ORDINARY | _MILD | _scaled(1e3, -1e3)
            yield from self._valued(changes, [position], "with one tensor ")
        for (size, axes), number in product(self._axes, sorted(numbers)):
            rest = (t.numel() // size for t in self._tensors[:1] if t.numel() >= size)
            totals = [number // each + 1 for each in rest]
            yield from self._resized(
                axes, size, [*totals, 2 * number + 2, 4 * number + 4]
            )

    def _positions(self, *, is_float: bool) -> list[int]:
        return [
            at
            for at, tensor in enumerate(self._tensors)
            if tensor.numel() and tensor.is_floating_point() == is_float
        ]

    def _valued(
        self, changes: dict[str, _Change], positions: list[int], which: str = ""
    ) -> Iterator[Variant]:
        def making(change: _Change) -> Callable[[], InputSet]:
            return lambda: with_tensors(
                self._module,
                self._example,
                lambda at, _, tensor: change(tensor) if at in positions else tensor,
            )

        for label, change in changes.items() if positions else ():
            yield Variant(which + label, making(change))

    def _resized(
        self, axes: _Axes, old: int, sizes: Iterable[int]
    ) -> Iterator[Variant]:
        def making(size: int) -> Callable[[], InputSet]:
            change = resizing(dict.fromkeys(axes, size))
            return lambda: change(self._module, self._example)

        for size in dict.fromkeys(sizes):
            if 0 < size <= MAX_SIZE and size != old:
                yield Variant(
                    f"with an axis resized from {old} to {size}", making(size), True
                )


def _axes_that_move_together(
    request: ExportRequest, whole: ExportRequest
) -> list[tuple[int, _Axes]]:
    """Dynamic axes that have the same size on every input set, with the example's."""
    indices = [*request.input_sets]
    outer = sizes_by_axis(
        [whole.input_sets[i] for i in indices if i in whole.input_sets]
    )
    declared = {outer[at][axis] for at, axes in enumerate(whole.axes) for axis in axes}
    groups: dict[tuple[int, ...], _Axes] = defaultdict(list)
    for at, axes in enumerate(sizes_by_axis([*request.input_sets.values()])):
        for axis, sizes in enumerate(axes):
            is_dynamic = axis in request.axes[at]
            if is_dynamic or (request is not whole and sizes in declared):
                groups[sizes].append((at, axis))
    example = indices.index(request.example)
    return [(sizes[example], axes) for sizes, axes in groups.items()]
