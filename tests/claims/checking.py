"""Checks of what a notebook's prose says, which run in its kernel beside that prose.

Each notebook has a module here. The functions in it take the notebook's variables, and:

- ``nb.shown``: the report in the latest view;
- ``nb.view``: that view;
- ``nb.printed``: the text that the latest code cell put out.
"""

import importlib
import linecache
from types import SimpleNamespace

import ipywidgets

from fxwidgets.widgets.base import ReportWidget
from fxwidgets.widgets.data.verdict import verdict_data

_views = []


def claim(quote, *, below=False, at=None):
    """Mark the check of the prose ``quote``, which runs just after that.

    Args:
        below: Run it after the next code cell.
        at: Run it after this other prose.
    """

    def mark(check):
        check.quote, check.below, check.at = quote, below, at or quote
        return check

    return mark


def claims_of(stem):
    """The checks of a notebook, such as ``1-tour``, by name."""
    name = stem.partition("-")[2].replace("-", "_")
    found = vars(importlib.import_module(f"tests.claims.{name}"))
    return {name: check for name, check in found.items() if hasattr(check, "quote")}


def watch_views():
    ipywidgets.Widget.on_widget_constructed(
        lambda widget: isinstance(widget, ReportWidget) and _views.append(widget)
    )


def run_claim(stem, name, variables, printed):
    view = _views[-1] if _views else None
    latest = {"view": view, "shown": view and view._report, "printed": printed}
    claims_of(stem)[name](SimpleNamespace(**variables | latest))


def colour(report):
    """Of the card."""
    tone = verdict_data(report)["tone"]
    return {"good": "green", "caution": "amber", "bad": "red"}[tone]


def blamed(report):
    """Each culprit's module and the text of its line."""
    return [(found.module, line_of(found)) for found in report.culprits]


def line_of(found):
    return linecache.getline(found.file, found.line).strip()
