"""Which of a file's outputs stands for which of the model's results."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from fxwidgets.targets.artifacts.inputs import comparable, quoted
from fxwidgets.values.comparing import Named, Tolerance, as_real_tensor, compare
from fxwidgets.values.nested import mapped
from fxwidgets.values.results import named_outputs

_EXACT = Tolerance(0, 0)
_CONVERTED = {
    *((torch.float16, torch.float32), (torch.bfloat16, torch.float32)),
    (torch.int32, torch.int64),
}


class OutputPairing:
    """Pairs by name, and then in order. It is made from one call, and holds for all.

    If one side has outputs to spare, each of the other's gets the nearest in value.

    Args:
        names: What the file calls its outputs, if anything.
    """

    def __init__(self, names: Sequence[str], expected: Any, actual: list[Any]) -> None:
        wanted = named_outputs(expected)
        self._theirs = [*names] or [f"output {i}" for i in range(len(actual))]
        self._ours = [name for name, _ in wanted]
        by_key = {comparable(name): i for i, name in enumerate(self._theirs)}
        keys = enumerate(map(comparable, self._ours))
        self._pairs = {i: by_key.pop(key) for i, key in keys if key in by_key}
        ours = [i for i in range(len(wanted)) if i not in self._pairs]
        taken = {*self._pairs.values()}
        theirs = [j for j, v in enumerate(actual) if j not in taken and v is not None]
        if len(ours) != len(theirs):  # An exporter drops plain numbers.
            ours = [i for i in ours if torch.is_tensor(wanted[i][1])]
        rest = dict(_paired(ours, theirs, wanted, actual))
        self._pairs = dict(sorted((self._pairs | rest).items()))
        self._uncompared = [self._ours[i] for i in ours if i not in rest]
        self._spare = [self._theirs[j] for j in theirs if j not in rest.values()]
        self._guessed = rest if len(ours) != len(theirs) else {}

    def aligned(self, expected: Any, actual: list[Any]) -> tuple[Any, list[Any]]:
        """The model's result less what has no partner, and the partners in order."""
        wanted = [value for _, value in named_outputs(expected)]
        if len(wanted) != len(self._ours) or not self._pairs:
            return expected, actual  # The comparison says that they cannot be paired.
        if len(self._pairs) < len(wanted):
            kept = {id(wanted[i]) for i in self._pairs}
            expected = mapped(lambda x: x if id(x) in kept else None, expected)
            partners = {id(wanted[i]): j for i, j in self._pairs.items()}
            order = [
                (value, self._pairs.get(i, partners[id(value)]))
                for i, value in enumerate(wanted)
                if id(value) in kept
            ]
        else:
            order = [(wanted[i], j) for i, j in self._pairs.items()]
        return expected, [widened(actual[j], value) for value, j in order]

    def notes(self) -> Iterator[str]:
        for i, j in self._guessed.items():
            yield f"The file's `{self._theirs[j]}` was compared with `{self._ours[i]}`."
        for side, names in (("file", self._uncompared), ("model", self._spare)):
            if names:
                yield f"Not compared, since the {side} lacks it: {quoted(names)}."


def widened(value: Any, like: Any) -> Any:
    """A file's value in the model's dtype, if it is a narrower form of that."""
    are_tensors = torch.is_tensor(value) and torch.is_tensor(like)
    is_narrower = are_tensors and (value.dtype, like.dtype) in _CONVERTED
    return value.to(like.dtype) if is_narrower else value


def _paired(
    ours: list[int], theirs: list[int], wanted: Named, actual: list[Any]
) -> Iterator[tuple[int, int]]:
    if len(ours) == len(theirs):
        yield from zip(ours, theirs, strict=True)
        return
    errors = {(i, j): _error(wanted[i][1], actual[j]) for i in ours for j in theirs}
    while errors:
        i, j = min(errors, key=errors.__getitem__)
        yield i, j
        errors = {k: error for k, error in errors.items() if k[0] != i and k[1] != j}


def _error(expected: Any, actual: Any) -> float:
    """The largest error, as a share of the largest element."""
    found = compare("", expected, widened(actual, expected), _EXACT)
    if found.problem:
        return math.inf
    if not found.absolute:
        return 0.0
    largest = as_real_tensor(expected).double().nan_to_num(0, 0, 0).abs().max().item()
    return min(found.absolute / (largest or 1.0), torch.finfo().max)
