"""How the time of each pass grows with the size of the graph."""

from dataclasses import dataclass

from fxwidgets.records.display import Displayable
from fxwidgets.records.tables import DataFrame, frame, text_table

MAX_PRINTED_PASSES = 15


@dataclass(frozen=True, slots=True)
class PassScaling:
    """One pass, timed at each size.

    Attributes:
        seconds: The total time of its runs at each size, excluding nested passes.
        exponent: ``k`` in ``time ∝ nodes ** k``, if it can be fitted.
        superlinear: Whether it clearly grows faster than the graph.
    """

    name: str
    stage: str
    nodes: tuple[int, ...]
    seconds: tuple[float, ...]
    exponent: float | None
    superlinear: bool


@dataclass(frozen=True, repr=False)
class ScalingProfile(Displayable):
    """The result of ``profile_scaling``."""

    sizes: tuple[int, ...]
    passes: tuple[PassScaling, ...]

    @property
    def flagged(self) -> list[PassScaling]:
        """The passes that clearly grow faster than the graph."""
        return [scaling for scaling in self.passes if scaling.superlinear]

    def __getitem__(self, name: str) -> PassScaling:
        """The first pass of this name."""
        for scaling in self.passes:
            if scaling.name == name:
                return scaling
        raise KeyError(f"No pass named {name!r} ran; see to_frame().")

    def to_frame(self) -> DataFrame:
        """A row for each pass at each size."""
        columns = ["name", "stage", "nodes", "seconds", "exponent", "superlinear"]
        rows = (
            (p.name, p.stage, nodes, seconds, p.exponent, p.superlinear)
            for p in self.passes
            for nodes, seconds in zip(p.nodes, p.seconds, strict=True)
        )
        return frame(columns, rows)

    def __str__(self) -> str:
        slowest = sorted(self.passes, key=lambda p: (not p.superlinear, -p.seconds[-1]))
        rows = [
            (
                p.name,
                p.stage,
                f"{p.nodes[-1]:,}",
                f"{p.seconds[-1] * 1000:,.1f}",
                None if p.exponent is None else f"nodes^{p.exponent:.1f}",
            )
            for p in slowest[:MAX_PRINTED_PASSES]
        ]
        columns = ["pass", "stage", "most nodes", "ms", "growth"]
        return f"{finding(self)}\n{text_table(columns, rows)}"


def finding(profile: ScalingProfile) -> str:
    """The profile's conclusion in one line."""
    if profile.flagged:
        names = ", ".join(scaling.name for scaling in profile.flagged)
        return f"✕ Faster than linear growth: {names}"
    if any(scaling.exponent is not None for scaling in profile.passes):
        return "✓ No pass clearly grows faster than the graph"
    return "■ The graphs differ too little in nodes to tell how passes grow"
