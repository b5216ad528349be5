"""Each pass's time against nodes, on logarithmic axes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fxwidgets.records.scaling import PassScaling, ScalingProfile, finding
from fxwidgets.widgets.static_html.markup import Markup, table, tag
from fxwidgets.widgets.static_html.svg import BLUE, GRID, INK, RED, picture, shape, text

MAX_CURVES = 24
MAX_NAMED = 6

_WIDTH, _HEIGHT = 760, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 500, 16, 296


@dataclass(frozen=True, slots=True)
class _LogScale:
    """Maps values to pixels."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def fitting(cls, values: Sequence[float], start: float, end: float) -> "_LogScale":
        return cls(min(values) / 1.25, max(values) * 1.25, start, end)

    def __call__(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        powers = range(math.floor(math.log10(self.low)), int(math.log10(self.high)) + 2)
        steps = (1,) if self.high / self.low > 200 else (1, 2, 5)
        marks = (step * 10.0**power for power in powers for step in steps)
        return [mark for mark in marks if self.low <= mark <= self.high]


def scaling_html(profile: ScalingProfile) -> Iterator[Markup | None]:
    passes = sorted(
        profile.passes, key=lambda p: (not p.superlinear, -max(p.seconds, default=0))
    )
    headline = finding(profile)
    fitted = any(p.exponent is not None for p in passes)
    tone = "bad" if profile.flagged else "good" if fitted else "neutral"
    yield tag("div", f"card {tone}", tag("b", "", headline))
    yield _plot([p for p in passes if len(_points(p)) > 1][:MAX_CURVES], headline)
    columns = ["pass", "stage", "most nodes", "longest time", "growth"]
    yield table(columns, [_cells(p) for p in passes[:MAX_CURVES]])


def _cells(scaling: PassScaling) -> list[str]:
    nodes, seconds = max(scaling.nodes, default=0), max(scaling.seconds, default=0)
    growth = "" if scaling.exponent is None else f"nodes^{scaling.exponent:.1f}"
    growth += " ✕" if scaling.superlinear else ""
    return [scaling.name, scaling.stage, f"{nodes:,}", _duration(seconds), growth]


def _plot(passes: list[PassScaling], description: str) -> Markup | None:
    points = [point for p in passes for point in _points(p)]
    if not points:
        return None
    x = _LogScale.fitting([nodes for nodes, _ in points], _LEFT, _RIGHT)
    y = _LogScale.fitting([seconds for _, seconds in points], _BOTTOM, _TOP)
    return picture(
        *_grid(x, y),
        *(part for p in reversed(passes) for part in _curve(p, x, y)),
        *_names(passes[:MAX_NAMED], x, y),
        width=_WIDTH,
        height=_HEIGHT,
        description=f"Time against nodes. {description}",
    )


def _grid(x: _LogScale, y: _LogScale) -> Iterator[Markup]:
    for nodes in x.ticks():
        yield shape("path", d=f"M{x(nodes)} {_TOP}V{_BOTTOM}", stroke=GRID)
        yield text(f"{nodes:,.0f}", x(nodes), _BOTTOM + 16, "middle")
    for seconds in y.ticks():
        yield shape("path", d=f"M{_LEFT} {y(seconds)}H{_RIGHT}", stroke=GRID)
        yield text(_duration(seconds), _LEFT - 6, y(seconds) + 4, "end")
    caption = "nodes (the dashed line has the slope of linear growth)"
    yield text(caption, (_LEFT + _RIGHT) / 2, _BOTTOM + 34, "middle")
    factor = min(x.high / x.low, y.high / y.low)
    slope = f"M{_LEFT} {_BOTTOM}L{x(x.low * factor)} {y(y.low * factor)}"
    yield shape("path", d=slope, stroke=INK, stroke_dasharray="4 4")


def _curve(scaling: PassScaling, x: _LogScale, y: _LogScale) -> Iterator[Markup]:
    ink, width = (RED, 3) if scaling.superlinear else (BLUE, 1.25)
    spots = [(x(nodes), y(seconds)) for nodes, seconds in _points(scaling)]
    path = " ".join(f"{left},{top}" for left, top in spots)
    yield shape("polyline", points=path, fill="none", stroke=ink, stroke_width=width)
    for left, top in spots:
        yield shape("circle", cx=left, cy=top, r=2.5, fill=ink)


def _names(passes: list[PassScaling], x: _LogScale, y: _LogScale) -> Iterator[Markup]:
    """A label for each curve, moved down where it would cover the one above."""
    top = 0.0
    for scaling in sorted(passes, key=lambda p: -_points(p)[-1][1]):
        nodes, seconds = _points(scaling)[-1]
        top = max(top + 15, y(seconds))
        leader = f"M{x(nodes)} {y(seconds)}L{_RIGHT + 6} {top}"
        yield shape("path", d=leader, stroke=INK, stroke_width=0.4)
        name = scaling.name[:36]
        yield text(name + " ✕" * scaling.superlinear, _RIGHT + 10, top + 4, "start")


def _points(scaling: PassScaling) -> list[tuple[int, float]]:
    pairs = zip(scaling.nodes, scaling.seconds, strict=True)
    return sorted(pair for pair in pairs if min(pair) > 0)


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
