"""The labels along an axis of modules, nodes or passes."""

from collections.abc import Iterable, Sequence
from itertools import groupby

MAX_BANDS = 12

Band = tuple[int, int, str]
"""A half-open range of items, and their label."""


def module_bands(modules: Sequence[str]) -> list[Band]:
    """Runs of items by the module around them, as finely as there is room for."""
    paths = [module.split(".") for module in modules]
    finest = runs(path[0] for path in paths)
    for depth in range(2, max(map(len, paths), default=0) + 1):
        finer = runs(".".join(path[:depth]) for path in paths)
        if len(finer) > MAX_BANDS and len(finest) > 3:
            break
        finest = finer
    return finest if len(finest) <= 3 * MAX_BANDS else _thinned(finest)


def _thinned(bands: list[Band]) -> list[Band]:
    """Fewer and wider bands, whose labels mark only their starts, as ticks do."""
    stride = len(bands) // MAX_BANDS + 1
    joined = (bands[start : start + stride] for start in range(0, len(bands), stride))
    return [(each[0][0], each[-1][1], each[0][2]) for each in joined]


def runs(labels: Iterable[str]) -> list[Band]:
    found, start = [], 0
    for label, run in groupby(labels):
        end = start + len(list(run))
        found.append((start, end, label))
        start = end
    return found
