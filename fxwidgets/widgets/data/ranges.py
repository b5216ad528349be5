"""The drawing of a quantised tensor's range. Positions run from 0 to 1."""

from typing import Literal, TypedDict

from fxwidgets.records.noise import QuantizedTensor
from fxwidgets.records.notation import counted
from fxwidgets.reports.ranges import has_grid, is_clipped, levels, number_text

MAX_LEVELS = 256
"""A finer grid is drawn with only some of its levels."""
ENLARGED_BELOW = 0.5
"""The share of the axis under which the bulk gets a row of its own."""

NARROWEST_BAR = 0.004

Part = Literal["outliers", "clipped", "bulk"]
Span = tuple[float, float]


class RangeRow(TypedDict):
    """An axis, with bars for the values and a tick for each level of the grid."""

    title: str
    ends: tuple[str, str]
    bars: list[tuple[Part, float, float]]
    levels: list[float]
    note: str


def range_rows(tensor: QuantizedTensor) -> list[RangeRow]:
    """All values beside the grid; then the bulk, if it is too narrow to be seen."""
    if not has_grid(tensor):
        return []
    ends = *tensor.values, *tensor.grid
    whole = min(ends), max(ends)
    if whole[0] == whole[1]:
        return []
    count = len(levels(tensor, *tensor.grid))
    rows = [_row(tensor, "all values", whole, counted(count, "level"))]
    low, high = tensor.bulk
    if 0 < high - low < ENLARGED_BELOW * (whole[1] - whole[0]):
        used = f"{len(levels(tensor, low, high)):,} of them"
        rows.append(_row(tensor, "the bulk, enlarged", tensor.bulk, used))
    return rows


def _row(tensor: QuantizedTensor, title: str, axis: Span, note: str) -> RangeRow:
    low, high = axis

    def position(value: float) -> float:
        return round(min(1, max(0, (value - low) / (high - low))), 4)

    least, greatest = max(tensor.values[0], low), min(tensor.values[1], high)
    start, end = tensor.grid if is_clipped(tensor) else (least, greatest)
    tails: list[tuple[Part, Span]] = [
        ("outliers", (max(least, start), tensor.bulk[0])),
        ("outliers", (tensor.bulk[1], min(greatest, end))),
        ("clipped", (least, min(start, greatest))),
        ("clipped", (max(end, least), greatest)),
    ]
    bars: list[tuple[Part, Span]] = [("bulk", tensor.bulk)]
    bars += [(part, (a, b)) for part, (a, b) in tails if a < b]
    inside = levels(tensor, low, high)
    drawn = inside[:: len(inside) // (MAX_LEVELS + 1) + 1]
    return RangeRow(
        title=title,
        ends=(number_text(low), number_text(high)),
        bars=[(part, *_visible(position(a), position(b))) for part, (a, b) in bars],
        levels=[position(tensor.grid[0] + level * tensor.step) for level in drawn],
        note=note,
    )


def _visible(start: float, end: float) -> Span:
    start = min(start, 1 - NARROWEST_BAR)
    return start, max(end, start + NARROWEST_BAR)
