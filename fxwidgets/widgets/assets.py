"""The front end's files, as one script that needs no server."""

import json
from functools import cache
from pathlib import Path

STATIC = Path(__file__).with_name("static")


def read(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def style(name: str) -> str:
    return f"<style>{read(name)}</style>"


@cache
def script(entry: str) -> str:
    """An ES module that has every file inside it, and exports what ``entry`` does."""
    sheets = sorted(STATIC.glob("styles/*.css"))
    bundle = {
        "entry": entry,
        "style": "".join(sheet.read_text(encoding="utf-8") for sheet in sheets),
        "modules": {
            path.relative_to(STATIC).as_posix(): path.read_text(encoding="utf-8")
            for path in sorted(STATIC.rglob("*.js"))
            if path.name != "loader.js"
        },
    }
    # The script may end up between <script> tags, where "<" can end it.
    literal = json.dumps(json.dumps(bundle)).replace("<", "\\u003c")
    return read("loader.js").replace('"BUNDLE"', literal)
