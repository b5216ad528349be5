"""Timing and printing, shared by the benchmarks."""

import gc
import statistics
import time
from collections.abc import Callable


def seconds(*functions: Callable[[], object], repeats: int = 5) -> list[float]:
    """The median time of each function, after one call of each to warm up.

    The functions take turns, so that a busy spell of the machine hits them all.
    """
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(repeats + 1):
        for function, taken in zip(functions, times, strict=True):
            gc.collect()
            start = time.perf_counter()
            function()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]


def show(
    what: str,
    top: float,
    bottom: float,
    *,
    unit: str = "s",
    at_most: float | None = None,
    at_least: float | None = None,
) -> None:
    """Print the ratio ``top / bottom`` beside its target."""
    ratio = top / bottom
    target = ""
    if at_most is not None:
        target = f"; at most {at_most}x: {'met' if ratio <= at_most else 'MISSED'}"
    if at_least is not None:
        target = f"; at least {at_least}x: {'met' if ratio >= at_least else 'MISSED'}"
    print(f"{what}: {ratio:.2f}x ({top:.4g} / {bottom:.4g} {unit}){target}", flush=True)
