"""Rows as a DataFrame or as aligned text."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import pandas as pd

DataFrame: TypeAlias = "pd.DataFrame"

MAX_PRINTED_ROWS = 200


def frame(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> DataFrame:
    import pandas as pd  # Takes half a second, and most runs never need it.

    return pd.DataFrame(list(rows), columns=list(columns))


def text_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Left-aligned columns under a header. ``None`` prints as nothing."""
    cells = [
        ["" if cell is None else str(cell) for cell in row]
        for row in (columns, *rows[:MAX_PRINTED_ROWS])
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    if len(rows) > MAX_PRINTED_ROWS:
        lines.append(f"… {len(rows) - MAX_PRINTED_ROWS} more rows; see to_frame()")
    return "\n".join(lines)
