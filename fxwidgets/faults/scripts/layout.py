"""Laying out source: brackets, indentation and comments."""

import keyword
import textwrap
from collections.abc import Mapping, Sequence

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


def tuple_source(items: Sequence[str]) -> str:
    text = bracketed_compactly("(", items, ")")
    return f"({items[0]},)" if len(items) == 1 and "\n" not in text else text


def call_source(
    function: str, arguments: Sequence[str], keywords: Mapping[str, str]
) -> str:
    """A call, from the source of its parts. A keyword can be any string."""
    named = [
        f"{k}={v}" if is_name(k) else f"**{{{k!r}: {v}}}" for k, v in keywords.items()
    ]
    return bracketed_compactly(f"{function}(", [*arguments, *named], ")")


def is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def indented(code: str) -> str:
    return "\n".join(f"    {line}" if line else "" for line in code.split("\n"))


def comment(text: str) -> str:
    """A line break in a user's text would end the comment, so none is kept."""
    printable = "".join(c if c.isprintable() else "?" for c in " ".join(text.split()))
    return textwrap.fill(printable, 88, initial_indent="# ", subsequent_indent="# ")
