"""The plot of each layer's SQNR, and the drawing of a quantised tensor's range."""

from collections.abc import Iterator, Sequence

from fxwidgets.records.modules import ModuleRecord, ModuleTree, Status
from fxwidgets.records.noise import Noise, QuantizedTensor
from fxwidgets.reports.noise import measured_layers
from fxwidgets.reports.ranges import range_text
from fxwidgets.widgets.data.bands import module_bands
from fxwidgets.widgets.data.noise import axis_ticks
from fxwidgets.widgets.data.ranges import RangeRow, range_rows
from fxwidgets.widgets.static_html.markup import Markup, joined, tag
from fxwidgets.widgets.static_html.svg import (
    AMBER,
    BLUE,
    GRID,
    INK,
    RED,
    picture,
    shape,
    text,
)

MAX_LAYERS = 2_000

_WIDTH, _LEFT, _RIGHT = 760, 56, 650
_EXACT, _TOP, _BOTTOM, _HEIGHT = 14, 32, 140, 188
_BAR_LEFT, _ROW_HEIGHT = 130, 46
_CHARACTER_WIDTH = 7
_BARS = {"outliers": (AMBER, 4), "bulk": (BLUE, 12), "clipped": (RED, 6)}
_LEGEND = "Dots: own SQNR. Line: with inherited noise. Red: culprits. Lower is noisier."


def noise_plot(tree: ModuleTree, min_sqnr: float | None) -> Markup | None:
    layers = measured_layers(tree)
    if len(layers) < 2:
        return None
    if len(layers) > MAX_LAYERS:
        return tag("div", "quiet", "Left out: a plot too large to save.")
    ticks = axis_ticks(layers, min_sqnr)
    shapes = [*_axes(layers, ticks, min_sqnr), *_marks(layers, ticks)]
    description = "The SQNR of each layer, in the order in which they run"
    drawn = picture(*shapes, width=_WIDTH, height=_HEIGHT, description=description)
    return tag("div", "paragraph", drawn)


def range_html(tensor: QuantizedTensor) -> Markup:
    words, rows = range_text(tensor), range_rows(tensor)
    shapes = [s for i, row in enumerate(rows) for s in _range_row(row, i * _ROW_HEIGHT)]
    height = len(rows) * _ROW_HEIGHT + 6
    description = "Bars for the values, and a tick for each level of the grid"
    drawn = picture(*shapes, width=_WIDTH, height=height, description=description)
    return joined([drawn if rows else None, tag("div", "paragraph", words)])


def _x(place: float, count: int) -> float:
    return round(_LEFT + (_RIGHT - _LEFT) * place / count, 1)


def _y(ratio: float, ticks: Sequence[int]) -> float:
    if ratio > ticks[-1]:
        return _EXACT
    share = max(0, (ratio - ticks[0]) / (ticks[-1] - ticks[0]))
    return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)


def _axes(
    layers: Sequence[ModuleRecord], ticks: Sequence[int], min_sqnr: float | None
) -> Iterator[Markup]:
    levels = [(_y(tick, ticks), f"{tick} dB") for tick in ticks]
    for y, label in [*levels, (_EXACT, "exact")]:
        yield shape("path", d=f"M{_LEFT} {y}H{_RIGHT}", stroke=GRID)
        yield text(label, _LEFT - 6, y + 4, "end")
    if min_sqnr is not None:
        y = _y(min_sqnr, ticks)
        yield shape("path", d=f"M{_LEFT} {y}H{_RIGHT}", stroke=INK, stroke_dasharray=4)
        yield text(f"{min_sqnr:g} dB required", _RIGHT + 6, y + 4, "start")
    for start, end, path in module_bands([layer.path for layer in layers]):
        left, right = _x(start, len(layers)), _x(end, len(layers))
        names = path or "(root)", path.rpartition(".")[2]
        fitting = (n for n in names if len(n) * _CHARACTER_WIDTH < right - left)
        if label := next(fitting, ""):
            yield shape("path", d=f"M{left} {_BOTTOM}v18", stroke=GRID)
            yield text(label, left + 3, _BOTTOM + 17, "start")
    yield text(_LEGEND, _LEFT, _HEIGHT - 10, "start")


def _marks(layers: Sequence[ModuleRecord], ticks: Sequence[int]) -> Iterator[Markup]:
    line, dots = [], []
    for place, layer in enumerate(layers):
        x, noise = _x(place + 0.5, len(layers)), layer.noise or Noise()
        colour, radius = BLUE, 3 if len(layers) < 100 else 1.5
        if layer.status == Status.CULPRIT:
            colour, radius = RED, 4.5
            yield shape("path", d=f"M{x} {_EXACT}V{_BOTTOM}", stroke=RED, opacity=0.4)
        if noise.inherited is not None:
            line.append(f"{x},{_y(noise.inherited, ticks)}")
        if noise.own is not None:
            y = _y(noise.own, ticks)
            dots.append(shape("circle", cx=x, cy=y, r=radius, fill=colour))
    points = " ".join(line)
    yield shape("polyline", points=points, fill="none", stroke=AMBER, stroke_width=2)
    yield from dots


def _range_row(row: RangeRow, top: int) -> Iterator[Markup]:
    def x(position: float) -> float:
        return round(_BAR_LEFT + (_RIGHT - _BAR_LEFT) * position, 1)

    yield text(row["title"], _BAR_LEFT - 10, top + 18, "end")
    for part, start, end in row["bars"]:
        colour, height = _BARS[part]
        size = {"width": x(end) - x(start), "height": height}
        yield shape("rect", x=x(start), y=top + 14 - height / 2, fill=colour, **size)
    ticks = "".join(f"M{x(level)} {top + 22}v8" for level in row["levels"])
    yield shape("path", d=ticks, stroke=INK, stroke_width=0.8)
    yield text(row["note"], _RIGHT + 10, top + 30, "start")
    yield text(row["ends"][0], _BAR_LEFT, top + 43, "start")
    yield text(row["ends"][1], _RIGHT, top + 43, "end")
