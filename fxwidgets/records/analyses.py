"""The result of an ``Analysis``."""

from dataclasses import dataclass

from fxwidgets.records.display import Displayable


@dataclass(frozen=True, repr=False)
class AnalysisResult(Displayable):
    """A titled table of what an analysis found."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[object, ...], ...]
