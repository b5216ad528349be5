"""A report as one HTML file that needs no kernel and no network."""

import base64
import hashlib
import html
import json
import os
from string import Template

from fxwidgets.records.atomic import write_atomically
from fxwidgets.records.report import Report
from fxwidgets.reports.verdict import headline
from fxwidgets.widgets import assets
from fxwidgets.widgets.answers import answer, page_graph_ids, page_questions
from fxwidgets.widgets.data.encoding import packed
from fxwidgets.widgets.data.selection import initial_selection
from fxwidgets.widgets.parts import PARTS, Parts
from fxwidgets.widgets.static_html.report import report_html


def write_page(report: Report, path: str | os.PathLike[str]) -> None:
    """Write the front end with all its answers, and static HTML for ``<noscript>``."""
    parts = Parts(PARTS).changed(report)
    if graphs := parts["graph"].get("value"):
        graphs["points"] = page_graph_ids(report)
    state = {
        "_frame": {"areas": PARTS, "snapshot": "snapshot"},
        **{f"_{name}": part for name, part in parts.items()},
        **{f"selected_{k}": v for k, v in initial_selection(report).items()},
    }
    answers = [[asked, answer(report, asked)] for asked in page_questions(report)]
    script = assets.script("page.js")
    page = Template(assets.read("page.html")).substitute(
        title=html.escape(headline(report)),
        snapshot=report_html(report, PARTS, "snapshot"),
        state=packed(state),
        answers=json.dumps(answers),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_atomically(path, page.encode(errors="replace"))
