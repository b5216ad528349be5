"""Fitting how each pass's time grows, from logs of one pipeline at several sizes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import linear_regression

from fxwidgets.records.passes import PassLog
from fxwidgets.records.scaling import PassScaling

# Cache effects and n log n terms give a linear pass an exponent of up to about this.
SUPERLINEAR_EXPONENT = 1.4
# A pass that takes less at the largest size is harmless, and its timing is noise.
MIN_FLAGGED_SECONDS = 0.01
MIN_NODE_RATIO = 1.8
# A fixed cost hides growth at small sizes, so only this span below the largest counts.
FITTED_NODE_RATIO = 6

_Key = tuple[str, str]
_Point = tuple[int, float]


def pass_scalings(runs: Sequence[Sequence[PassLog]]) -> tuple[PassScaling, ...]:
    """The growth of each pass, given the logs of the repeats at each size."""
    points: dict[_Key, list[_Point]] = defaultdict(list)
    for repeats in runs:
        timings = [*map(_own_times, repeats)]
        for key in timings[-1]:
            seen = (timing[key] for timing in timings if key in timing)
            points[key].append(min(seen, key=lambda point: point[1]))
    return tuple(_scaling(key, sorted(found)) for key, found in points.items())


def _own_times(log: PassLog) -> dict[_Key, _Point]:
    """Each pass's largest node count, and its total time excluding nested passes."""
    nodes: dict[_Key, int] = defaultdict(int)
    seconds: dict[_Key, float] = defaultdict(float)
    enclosing: list[_Key] = []
    for record in log:
        key = record.name, record.stage
        enclosing[record.depth :] = [key]
        nodes[key] = max(nodes[key], record.nodes_before, record.nodes_after)
        seconds[key] += record.seconds
        if record.depth:
            seconds[enclosing[-2]] -= record.seconds
    return {key: (nodes[key], max(0.0, seconds[key])) for key in nodes}


def _scaling(key: _Key, points: list[_Point]) -> PassScaling:
    nodes, seconds = zip(*points, strict=True)
    exponent = _exponent([point for point in points if min(point) > 0])
    superlinear = (
        exponent is not None
        and exponent > SUPERLINEAR_EXPONENT
        and seconds[-1] >= MIN_FLAGGED_SECONDS
    )
    return PassScaling(*key, nodes, seconds, exponent, superlinear)


def _exponent(points: list[_Point]) -> float | None:
    """The slope of time against nodes on logarithmic axes, at the larger sizes."""
    if not points or points[-1][0] < MIN_NODE_RATIO * points[0][0]:
        return None
    largest = points[-1][0]
    small = [i for i, p in enumerate(points) if p[0] * FITTED_NODE_RATIO <= largest]
    fitted = points[max(small, default=0) :]
    x, y = ([math.log(point[axis]) for point in fitted] for axis in (0, 1))
    return linear_regression(x, y).slope
