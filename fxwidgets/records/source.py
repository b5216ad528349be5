"""Source locations and excerpts."""

from dataclasses import dataclass
from pathlib import PurePath


@dataclass(frozen=True, slots=True)
class Location:
    """One line of source. ``text`` is the line without its indentation."""

    file: str
    line: int
    text: str = ""

    def __str__(self) -> str:
        return f"{short_name(self.file)}:{self.line}"


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Consecutive lines of a file, without their common indentation."""

    file: str
    first_line: int
    lines: tuple[str, ...]

    def numbered(self, marked: int | None = None) -> str:
        """The lines with their numbers, and an arrow on line ``marked``."""
        width = len(str(self.first_line + len(self.lines)))
        return "\n".join(
            f"{'▸' if number == marked else ' '} {number:{width}}  {line}".rstrip()
            for number, line in enumerate(self.lines, self.first_line)
        )


def short_name(file: str) -> str:
    """The file's name, or ``cell`` for the temporary file behind a notebook cell."""
    path = PurePath(file)
    in_cell = path.parent.name.startswith("ipykernel_") or "<ipython-input" in file
    return "cell" if in_cell else path.name
