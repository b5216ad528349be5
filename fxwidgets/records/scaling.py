"""How the time of each pass grows with the size of the graph."""

from dataclasses import dataclass

from fxwidgets.records.display import Displayable


@dataclass(frozen=True, slots=True)
class PassScaling:
    """One pass, timed at each size.

    Attributes:
        exponent: The fitted power of nodes that time grows with, if it can be fitted.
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
