"""The labels along an axis of modules, nodes or passes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

MAX_SIBLINGS = 14

Band = tuple[int, int, str]
"""A half-open range of items, and their label."""


def module_bands(modules: Sequence[str]) -> list[Band]:
    """Runs of items by the module around them. A wide one is split by those in it."""
    paths = [module.split(".") for module in modules]

    def split(start: int, end: int, depth: int) -> Iterator[Band]:
        found = runs((".".join(path[:depth]) for path in paths[start:end]), start)
        if len(found) > MAX_SIBLINGS:
            yield from _thinned(found)
            return
        for first, last, label in found:
            # A numbered layer is worth keeping whole.
            widest = len(paths) / (2 if label[-1:].isdigit() else 4)
            if last - first > widest and max(map(len, paths[first:last])) > depth:
                yield from split(first, last, depth + 1)
            else:
                yield first, last, label

    return [*split(0, len(paths), 1)]


def runs(labels: Iterable[str], start: int = 0) -> list[Band]:
    found = []
    for label, run in groupby(labels):
        end = start + len(list(run))
        found.append((start, end, label))
        start = end
    return found


def _thinned(bands: list[Band]) -> Iterator[Band]:
    """Fewer and wider bands, whose labels mark only their starts, as ticks do."""
    stride = -(-len(bands) // MAX_SIBLINGS)
    for start in range(0, len(bands), stride):
        joined = bands[start : start + stride]
        yield joined[0][0], joined[-1][1], joined[0][2]
