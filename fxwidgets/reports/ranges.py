"""The range of a quantised tensor beside its grid, in numbers and in words."""

import math

from fxwidgets.records.noise import QuantizedTensor
from fxwidgets.records.notation import counted


def levels(tensor: QuantizedTensor, low: float, high: float) -> range:
    """The grid's levels from ``low`` to ``high``, numbered from its least."""
    start, end = tensor.grid
    first = math.ceil((max(low, start) - start) / tensor.step - 1e-3)
    last = math.floor((min(high, end) - start) / tensor.step + 1e-3)
    return range(first, last + 1)


def has_grid(tensor: QuantizedTensor) -> bool:
    """Whether its levels can be counted, which a NaN or an overflow prevents."""
    ends = *tensor.values, *tensor.bulk, *tensor.grid
    return 0 < tensor.step < math.inf and all(
        math.isfinite((end - tensor.grid[0]) / tensor.step) for end in ends
    )


def is_clipped(tensor: QuantizedTensor) -> bool:
    """Whether some value is further outside the grid than rounding would move it."""
    (least, greatest), (start, end) = tensor.values, tensor.grid
    return least < start - tensor.step or greatest > end + tensor.step


def _span_text(span: tuple[float, float]) -> str:
    return f"{number_text(span[0])} to {number_text(span[1])}"


def number_text(number: float) -> str:
    return f"{number:,.0f}" if 1e3 <= abs(number) < 1e7 else f"{number:z.3g}"


def range_text(tensor: QuantizedTensor) -> str:
    """What the drawing of a tensor's range shows."""
    values, bulk = _span_text(tensor.values), _span_text(tensor.bulk)
    text = f"{tensor.name} ranges from {values}"
    text += "." if bulk == values else f", and without outliers from {bulk}."
    if not has_grid(tensor):
        return text
    count = len(levels(tensor, *tensor.grid))
    text += f" The grid has {counted(count, 'level')} from {_span_text(tensor.grid)}"
    text += f", {number_text(tensor.step)} apart"
    if (used := len(levels(tensor, *tensor.bulk))) < count / 2:
        text += (
            f", and only {used:,} of them {'lies' if used == 1 else 'lie'} in that bulk"
        )
    return text + (". Values outside it are clipped." if is_clipped(tensor) else ".")
