"""The result of an ``Analysis``."""

from dataclasses import dataclass

from fxwidgets.records.display import Displayable
from fxwidgets.records.tables import DataFrame, frame, text_table


@dataclass(frozen=True, repr=False)
class AnalysisResult(Displayable):
    """A titled table of what an analysis found."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[object, ...], ...]

    def __post_init__(self) -> None:
        for row in self.rows:
            if len(row) != len(self.columns):
                raise ValueError(
                    f"The row {row!r} must have one cell for each of {self.columns}."
                )

    def to_frame(self) -> DataFrame:
        """The table as a DataFrame."""
        return frame(self.columns, self.rows)

    def __str__(self) -> str:
        if not self.rows:
            return f"{self.title}: none."
        return f"{self.title}\n{text_table(self.columns, self.rows)}"
