"""The plot of quantisation noise: its layers, their labels and its axis."""

import math

from fxwidgets.records.modules import (
    ModuleRecord,
    ModuleTree,
)
from fxwidgets.reports.noise import measured_layers, sqnrs_of
from fxwidgets.widgets.data.bands import module_bands
from fxwidgets.widgets.data.encoding import Json

_TICK_STEPS = (10, 20, 50, 100, 200, 500, 1000)
_MOST_TICKS = 6


def noise_data(tree: ModuleTree, min_sqnr: float | None) -> Json | None:
    """``None`` unless results are judged by their SQNR."""
    if min_sqnr is None and not any(record.noise for record in tree.records):
        return None
    layers = measured_layers(tree)
    paths = [layer.path for layer in layers]
    return {
        "minSqnr": min_sqnr,
        "layers": paths,
        "bands": module_bands(paths),
        "ticks": axis_ticks(layers, min_sqnr),
    }


def axis_ticks(layers: list[ModuleRecord], min_sqnr: float | None) -> list[int]:
    """Round numbers of decibels, from below every finite ratio to above them all."""
    ratios = [ratio for layer in layers for ratio in sqnrs_of(layer)]
    most = _TICK_STEPS[-1]
    spanned = [r for r in (0, 1, *ratios, min_sqnr or 0) if -most <= r <= most]
    low, high = min(spanned), max(spanned)
    step = next(s for s in _TICK_STEPS if (high - low) / s < _MOST_TICKS)
    return [*range(math.floor(low / step) * step, math.ceil(high) + step, step)]
