"""Source locations and excerpts."""

from dataclasses import dataclass
from pathlib import PurePath


@dataclass(frozen=True, slots=True)
class Location:
    """One line of source.

    Attributes:
        text: The line without its indentation; empty if it is not known.
        cell: The ``7`` of ``In [7]``, if ``file`` stands for a notebook cell.
        changed: Whether the file has changed since it was imported. ``line`` and
            ``text`` are those of the code that ran.
    """

    file: str
    line: int
    text: str = ""
    cell: int | None = None
    changed: bool = False

    def __str__(self) -> str:
        return label(self)


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Consecutive lines of a file, without their common indentation.

    Attributes:
        lines: The code that ran. Empty if an edit of the file has lost its text.
        cell: As in ``Location``, and so is ``changed``.
    """

    file: str
    first_line: int
    lines: tuple[str, ...]
    cell: int | None = None
    changed: bool = False

    def numbered(self, marked: int | None = None) -> str:
        """The lines with their numbers, and an arrow on line ``marked``."""
        width = len(str(self.first_line + len(self.lines)))
        return "\n".join(
            f"{'▸' if number == marked else ' '} {number:{width}}  {line}".rstrip()
            for number, line in enumerate(self.lines, self.first_line)
        )


def located(
    file: str | None, line: int | None, excerpt: Excerpt | None
) -> Location | None:
    """The location of a culprit or a limit, whose excerpt knows about its file."""
    if not file or not line:
        return None
    if excerpt is None:
        return Location(file, line)
    text = dict(enumerate(excerpt.lines, excerpt.first_line)).get(line, "")
    return Location(file, line, text.strip(), excerpt.cell, excerpt.changed)


def label(at: Location, *, full: bool = False) -> str:
    """``model.py:10`` or ``In [7], line 10``. ``full`` keeps the file's folders."""
    if at.cell is not None or at.file.startswith("<"):
        return f"{short_name(at)}, line {at.line}"
    place = f"{at.file if full else short_name(at)}:{at.line}"
    return f"{place} (as imported)" if at.changed else place


def short_name(source: Location | Excerpt) -> str:
    """The name of the file or the cell. Older reports have no cell's number."""
    if source.cell is not None:
        return f"In [{source.cell}]"
    path = PurePath(source.file)
    in_cell = path.parent.name.startswith("ipykernel_") or "<ipython-input" in path.name
    return "cell" if in_cell else path.name


def change_notice(excerpt: Excerpt | None) -> str | None:
    """What to say beside an excerpt of a file that was edited after its import."""
    if excerpt is None or not excerpt.changed:
        return None
    effect = (
        "This is the code that ran, with the line numbers that it had then"
        if excerpt.lines
        else "The line that ran cannot be found in it, so it is not shown"
    )
    return (
        f"{short_name(excerpt)} has changed since it was imported. {effect}. To check "
        "the new code, reload the module or restart Python, and build the model again."
    )


def excerpt_text(excerpt: Excerpt | None, marked: int | None) -> list[str]:
    """The lines that show an excerpt in a terminal."""
    lines = excerpt.numbered(marked).splitlines() if excerpt else []
    return [*lines, *filter(None, [change_notice(excerpt)])]
