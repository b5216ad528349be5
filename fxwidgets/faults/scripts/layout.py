"""Laying out source: brackets, indentation and comments."""

import textwrap
from collections.abc import Sequence

WIDTH = 84  # Of a line in the body of a function.


def bracketed(opening: str, items: Sequence[str], closing: str) -> str:
    """Items in brackets, one on each line."""
    body = "".join(f"{indented(item)},\n" for item in items)
    return f"{opening}\n{body}{closing}" if items else opening + closing


def bracketed_compactly(opening: str, items: Sequence[str], closing: str) -> str:
    """Items in brackets, on one line if they fit."""
    line = opening + ", ".join(items) + closing
    fits = len(line) <= WIDTH - 8 and "\n" not in line
    return line if fits else bracketed(opening, items, closing)


def indented(code: str) -> str:
    return "\n".join(f"    {line}" if line else "" for line in code.split("\n"))


def comment(text: str) -> str:
    """A line break in a user's text would end the comment, so none is kept."""
    printable = "".join(c if c.isprintable() else "?" for c in " ".join(text.split()))
    return textwrap.fill(printable, 88, initial_indent="# ", subsequent_indent="# ")
