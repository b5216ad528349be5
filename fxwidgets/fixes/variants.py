"""Other inputs, made from recorded ones by changing their values or their sizes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import torch

from fxwidgets.checking.request import ExportRequest
from fxwidgets.eager.shape_specs import sizes_by_axis, tensors_of
from fxwidgets.limits.resizing import resizing, with_tensors
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import size_in_bytes

MAX_SIZE = 1 << 13
MAX_SINGLED_OUT = 6  # The tensors to change one at a time.
MAX_NUMBERS = 6
MAX_GROWN_BYTES = 1 << 24

_Change = Callable[[torch.Tensor], torch.Tensor]
_Axes = list[tuple[int, int]]


class Variant(NamedTuple):
    """An input set, made when it is needed.

    Attributes:
        label: How it differs from a recorded one, worded to follow "inputs".
        is_exportable: False if it may resize a static axis, as a diff must allow.
    """

    label: str
    make: Callable[[], InputSet]
    resized_to: int | None = None
    is_exportable: bool = True


def _noise(like: torch.Tensor, shape: Iterable[int], seed: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn((*shape,), generator=generator, device="cpu").to(like)


def _redrawn(seed: int) -> _Change:
    return lambda t: _noise(t, t.shape, seed) * t.nan_to_num(0, 0, 0).abs().mean()


def _shifted(seed: int, scale: float) -> _Change:
    """By one vector for all rows, which no mean over the rows cancels."""
    return lambda t: t + scale * _noise(t, t.shape[-1:], seed)


def _centred(mean: float) -> _Change:
    return lambda t: t - t.mean() + mean


def _with_one(value: float, at: int = 0) -> _Change:
    def change(tensor: torch.Tensor) -> torch.Tensor:
        flat = tensor.flatten().clone()
        flat[at] = value
        return flat.view(tensor.shape)

    return change


def _scaled(*factors: float) -> dict[str, _Change]:
    return {f"scaled by {each:g}": partial(torch.mul, other=each) for each in factors}


def _set_to(*values: int) -> dict[str, _Change]:
    changes: dict[str, _Change] = {}
    for each in values:
        changes[f"set to {each}"] = partial(torch.full_like, fill_value=each)
        changes[f"ending in {each}"] = _with_one(each, -1)
    return changes


_ORDINARY: dict[str, _Change] = {"negated": torch.neg, "drawn anew": _redrawn(0)}
_MILD = _scaled(4, 0.1) | {
    "made positive": torch.abs,
    "made negative": lambda t: -t.abs(),
    "set to 0": torch.zeros_like,
}
_LARGE = _scaled(30, -1e3, 1e-4) | {"shifted by 100": partial(torch.add, other=100)}
_NOT_FINITE = {
    "with a NaN": _with_one(torch.nan),
    "with an infinity": _with_one(torch.inf),
}
_RARE = (
    {f"shifted at random ({n})": _shifted(n, 3) for n in range(4)}
    | _scaled(0.5, 2, 0.01, -30, 1e3, 1e-8)
    | {f"drawn anew ({n})": _redrawn(n) for n in range(1, 5)}
    | {f"shifted far ({n})": _shifted(n, 100) for n in range(4, 12)}
    | {f"shifted by {n}": partial(torch.add, other=n) for n in (1, -1, -100)}
    | {"set to 1": torch.ones_like}
    | _scaled(1e6, 1e10)
)
_STEPPED: dict[str, _Change] = {
    "raised by 1": lambda t: t if t.dtype == torch.bool else t + 1,
    "lowered by 1": lambda t: t if t.dtype == torch.bool else t - 1,
    "times 4": lambda t: t if t.dtype == torch.bool else t * 4,
    "inverted": torch.bitwise_not,
}


class Variants:
    """The variants of a request's example, from the likeliest to the least likely.

    Args:
        whole: The request for the whole model, whose dynamic axes may be declared.
        budget: The bytes that those of one kind may take together.
    """

    def __init__(
        self, request: ExportRequest, whole: ExportRequest, budget: int
    ) -> None:
        self._module, self._example = request.module, request.example_inputs
        self._tensors = tensors_of(self._example)
        self._bytes = size_in_bytes(self._tensors) + 1
        self._room = budget // (
            2 * self._bytes
        )  # A resized one is up to twice as large.
        self._dynamic, self._static = _axes_that_move_together(request, whole)
        filled = [(at, t) for at, t in enumerate(self._tensors) if t.numel()]
        self._floats = [at for at, t in filled if t.is_floating_point()]
        # On a GPU an index out of range is no exception, and spoils the process.
        self._integers = [at for at, t in filled if at not in self._floats and t.is_cpu]

    def ordinary(self) -> Iterator[Variant]:
        """Values that are as likely as the recorded ones."""
        return self._valued(_ORDINARY, self._floats)

    def mild(self) -> Iterator[Variant]:
        """Somewhat other values, and other sizes."""
        resized = (
            self._resized(a, n, (1, n + 1, 2, 2 * n + 1)) for n, a in self._dynamic
        )
        return islice(chain(self._valued(_MILD, self._floats), *resized), self._room)

    def boundary(
        self, numbers: Collection[float], *, not_finite: bool
    ) -> Iterator[Variant]:
        """Where a rewrite tends to go wrong.

        Args:
            numbers: Those that the code has. One may be a size, or a special id.
        """
        whole = [int(n) for n in numbers if n == int(n) and n not in (0, 1)][
            :MAX_NUMBERS
        ]
        near = [n + step for n in whole for step in (0, -1, 1)]
        found = [
            self._valued(_LARGE | (_NOT_FINITE if not_finite else {}), self._floats)
        ]
        for at in self._integers[:MAX_SINGLED_OUT]:
            changes = _set_to(0, 1, *near) | _STEPPED
            found.append(
                self._valued(changes, [at], f"with the integers of tensor {at} ")
            )
        found += [
            self._resized(axes, size, map(abs, near)) for size, axes in self._dynamic
        ]
        for size, axes in self._static:
            grown = self._resized(axes, size, [size + 2], "a static axis")
            found.append(each._replace(is_exportable=False) for each in grown)
        return islice(chain(*found), self._room)

    def rare(self, numbers: Collection[float]) -> Iterator[Variant]:
        """What may take a path that no other does."""
        some = [*numbers][:MAX_NUMBERS]
        around = {
            f"with a mean of {m:g}": _centred(m) for n in some for m in (n + 1, n - 1)
        }
        yield from self._valued(around | _RARE, self._floats)
        for at in self._floats[:MAX_SINGLED_OUT] if self._floats[1:] else ():
            changes = _ORDINARY | _MILD | _LARGE
            yield from self._valued(changes, [at], f"with tensor {at} ")
        for size, axes in self._dynamic:
            others = self._tensors[axes[0][0]].numel() // max(size, 1) or 1
            far = (
                k
                for n in map(int, some)
                for k in (n // others + 1, 2 * n + 2, 4 * n + 4)
            )
            yield from self._resized(
                axes, size, (3, 4, size - 1, size + 2, 4 * size, *far, 300)
            )

    def grown(self, label: str, inputs: InputSet) -> Iterator[Variant]:
        """Copies of a variant with one axis larger, where two sides may broadcast."""
        tensors = tensors_of(inputs)
        for _, axes in (*self._dynamic, *self._static)[: self._room]:
            (at, axis), *_ = axes
            change = resizing(dict.fromkeys(axes, tensors[at].shape[axis] + 2))
            name = f"{label}, and with axis {axis} of tensor {at} larger"
            yield Variant(name, partial(change, self._module, inputs), True, False)

    def _valued(
        self, changes: Mapping[str, _Change], positions: list[int], which: str = ""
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
        self, axes: _Axes, old: int, sizes: Iterable[int], which: str = "an axis"
    ) -> Iterator[Variant]:
        most = min(MAX_SIZE, max(4 * old, old * MAX_GROWN_BYTES // self._bytes))
        for size in dict.fromkeys(sizes):
            if 0 < size <= most and size != old:
                change = resizing(dict.fromkeys(axes, size))
                make = partial(change, self._module, self._example)
                yield Variant(f"with {which} resized from {old} to {size}", make, size)


def _axes_that_move_together(
    request: ExportRequest, whole: ExportRequest
) -> tuple[list[tuple[int, _Axes]], list[tuple[int, _Axes]]]:
    """The axes that have one size on each input set, with the example's.

    Returns:
        The dynamic ones, and the static ones that may be a batch or a length.
    """
    indices = [*request.input_sets]
    outer = sizes_by_axis(
        [whole.input_sets[i] for i in indices if i in whole.input_sets]
    )
    declared = {outer[at][axis] for at, axes in enumerate(whole.axes) for axis in axes}
    dynamic: dict[tuple[int, ...], _Axes] = defaultdict(list)
    static: dict[tuple[int, ...], _Axes] = defaultdict(list)
    for at, axes in enumerate(sizes_by_axis([*request.input_sets.values()])):
        for axis, sizes in enumerate(axes):
            if axis in request.axes[at] or (request is not whole and sizes in declared):
                dynamic[sizes].append((at, axis))
            elif axis < 2:
                static[(*sizes, axis)].append((at, axis))
    example = indices.index(request.example)
    return (
        [(sizes[example], axes) for sizes, axes in dynamic.items()],
        [(sizes[example], axes) for sizes, axes in static.items()],
    )
