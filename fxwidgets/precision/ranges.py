"""The range or the outliers that explain why a layer is noisy."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch.fx import Node

from fxwidgets.compat import pt2e
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.precision.bypass import GraphRun
from fxwidgets.precision.pairs import ConvertedGraph, Pair
from fxwidgets.records.noise import QuantizedTensor, decibels
from fxwidgets.values.sqnr import sqnr

# An outlier is this many times the median magnitude: 11 deviations of a normal.
_OUTLIER = 16
# A cause is named if it doubles the noise's amplitude, or the range.
_TELLING, _TELLING_DB = 2, 6.0
_MAX_CHANNELS = 3


@dataclass(frozen=True)
class Explanation:
    """Why one tensor loses to its rounding.

    Attributes:
        least: The SQNR of all its values or of those besides outliers, if less.
    """

    fault: Fault
    tensor: QuantizedTensor | None
    least: float


def explanations(exact: GraphRun, layers: Collection[str]) -> dict[str, Explanation]:
    """For each layer, the tensor that loses most, as a float run meets them."""
    graph, found = exact.graph, dict[str, Explanation]()

    def look_at(node: Node) -> None:
        for read in graph.reads[node].values():
            value = exact.value(read.origin)
            given = "weight" if read.origin.op == "get_attr" else "input"
            for pair in read.pairs:
                for layer, role in (pair.consumer, given), (pair.producer, "output"):
                    if layer is not None and layer in layers and value.numel():
                        new = _explanation(graph, pair, value, role)
                        known = found.setdefault(layer, new)
                        found[layer] = min(known, new, key=lambda each: each.least)

    exact.advance(len(graph.nodes), look_at)
    look_at(graph.output)
    return found


@torch.no_grad()
def _explanation(
    graph: ConvertedGraph, pair: Pair, value: torch.Tensor, role: str
) -> Explanation:
    values = graph.values_in(pair, value)
    rounded, grid = values[pair.nodes[-1]], pt2e.grid_of(pair.nodes[-1], values)
    value = value.nan_to_num()
    magnitude = value.abs()
    is_bulk = magnitude <= _OUTLIER * magnitude[magnitude > 0].median().nan_to_num()
    whole, bulk = sqnr(value, rounded), sqnr(value[is_bulk], rounded[is_bulk])
    fault = catalogue.NOISY_LAYER.format(role=role, sqnr=decibels(whole))
    if grid is None:
        return Explanation(fault, None, whole)
    low, high, step = grid
    tensor = QuantizedTensor(
        name=f"Its {role}",
        values=_ends(value),
        bulk=_ends(value[is_bulk]),
        grid=(low, high),
        step=step,
        sqnr=whole,
    )
    fits = (low - step <= value) & (value <= high + step)
    unclipped = sqnr(value, torch.where(fits, rounded, value))
    words = {"role": role, "peak": f"{max(tensor.values, key=abs):.3g}"}
    if whole + _TELLING_DB < unclipped and whole <= bulk:
        where, covered = _channels(magnitude * ~fits), f"{low:.3g} to {high:.3g}"
        fault = catalogue.CLIPPED.format(**words, where=where, grid=covered)
    elif _width(tensor.values) > _TELLING * _width(tensor.bulk):
        fault = catalogue.OUTLIERS.format(
            **words,
            where=_channels(magnitude * ~is_bulk) if role != "weight" else "",
            step=f"{step:.2g}",
            bulk="{:.2g} to {:.2g}".format(*tensor.bulk),
            sqnr=decibels(bulk),
        )
    return Explanation(fault, tensor, min(whole, bulk))


def _ends(values: torch.Tensor) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _width(ends: tuple[float, float]) -> float:
    return ends[1] - ends[0]


def _channels(excess: torch.Tensor) -> str:
    """Words for the few channels that have nearly all of its power, if any do."""
    rank = excess.dim()
    # Images have their channels first, and sequences of vectors last.
    for axis in range(1, rank) if rank > 3 else range(rank - 1, 0, -1):
        powers = excess.double().square().movedim(axis, 0).flatten(1).sum(1)
        top = powers.topk(min(_MAX_CHANNELS, len(powers) // 4))
        short = int((top.values.cumsum(0) < 0.9 * powers.sum()).sum())
        if short < len(top.values):
            indices = sorted(top.indices[: short + 1].tolist())
            listed = ", ".join(map(str, indices))
            return f" at {'indices' if short else 'index'} {listed} of axis {axis}"
    return ""
