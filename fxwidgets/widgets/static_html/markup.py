"""Building HTML that escapes all text, and that passes a notebook's sanitiser.

Sanitisers drop ``<style>``, so the rules of ``static/snapshot.css`` go inline.
"""

import base64
import html
import re
from collections.abc import Iterable, Sequence
from functools import cache

from fxwidgets.records.notation import counted, single_backticks
from fxwidgets.widgets import assets

MAX_TEXT = 6_000
MAX_ROWS = 80


class Markup(str):
    """HTML, as opposed to text that has yet to be escaped."""

    __slots__ = ()


def tag(name: str, styles: str, *children: str | None, **attributes: str) -> Markup:
    """An element styled by the space-separated rules ``styles``."""
    if styles:
        attributes["style"] = ";".join(_rules()[style] for style in styles.split())
    written = "".join(f' {k}="{html.escape(v)}"' for k, v in attributes.items())
    closing = "" if name == "img" else f"{joined(children)}</{name}>"
    return Markup(f"<{name}{written}>{closing}")


def joined(children: Iterable[str | None]) -> Markup:
    pieces = (c if isinstance(c, Markup) else _escaped(c) for c in children if c)
    return Markup("".join(pieces))


def sheet(*children: str | None, name: str = "") -> Markup:
    """The outermost element. Its classes keep MathJax off dollar signs."""
    classes = f"{name} tex2jax_ignore mathjax_ignore".strip()
    return tag("div", "sheet", *children, **{"class": classes})


def prose(text: str) -> Markup:
    """A sentence whose `backticks` mark code."""
    pieces = re.split(r"`([^`\n]+)`", single_backticks(text))
    return joined(
        tag("code", "code", piece) if index % 2 else piece
        for index, piece in enumerate(pieces)
    )


def block(text: str) -> Markup:
    return tag("pre", "block", text)


def image(svg: bytes, description: str) -> Markup:
    """Sanitisers drop inline SVG, and in an image it can run no script."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return tag("img", "plot", src=source, alt=description)


def folded(title: str, *children: str | None, shown: bool = False) -> Markup:
    summary = tag("summary", "summary", title)
    state = {"open": ""} if shown else {}
    return tag("details", "details", summary, *children, **state)


def table(columns: Sequence[str], rows: Sequence[Sequence[str | None]]) -> Markup:
    """At most ``MAX_ROWS`` rows, and a count of the rest."""
    head = tag("tr", "", *(tag("th", "cell head", column) for column in columns))
    body = (
        tag("tr", "", *(tag("td", "cell", cell) for cell in row))
        for row in rows[:MAX_ROWS]
    )
    whole = tag("table", "table", tag("thead", "", head), tag("tbody", "", *body))
    return tag("div", "wide", whole, left_out(len(rows) - MAX_ROWS, "more row"))


def left_out(number: int, noun: str, plural: str | None = None) -> Markup | None:
    if number <= 0:
        return None
    return tag("div", "quiet", f"Left out: {counted(number, noun, plural)}.")


def _escaped(text: str) -> str:
    if len(text) > MAX_TEXT:
        text = f"{text[: MAX_TEXT // 2]} … {text[-MAX_TEXT // 2 :]}"
    return html.escape(text)


@cache
def _rules() -> dict[str, str]:
    css = assets.read("snapshot.css")
    found = re.findall(r"^\.([\w-]+) \{(.*?)\}", css, re.M | re.S)
    return {
        name: re.sub(r"\s*([:;,])\s*", r"\1", body).strip().rstrip(";")
        for name, body in found
    }
