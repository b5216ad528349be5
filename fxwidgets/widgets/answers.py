"""The data that a view asks for when it needs it: diffs, pictures and details.

A question is a JSON array. A kernel answers on demand; a page embeds its answers.
"""

import base64
from collections.abc import Collection, Iterator
from typing import Any

from fxwidgets.records.report import Report
from fxwidgets.widgets.data.diffs import ShownDiff, diff_data, diff_preview
from fxwidgets.widgets.data.encoding import internal_error, packed
from fxwidgets.widgets.data.lineage import lineage_data
from fxwidgets.widgets.data.modules import MODULES_IN_A_PAGE, module_details
from fxwidgets.widgets.data.passes import initial_pass, is_shown
from fxwidgets.widgets.data.searches import STEPS_IN_A_PAGE, step_details
from fxwidgets.widgets.data.selection import initial_selection
from fxwidgets.widgets.graph.layout import LayoutError
from fxwidgets.widgets.graph.outline import Focus, every_module
from fxwidgets.widgets.graph.picture import Picture
from fxwidgets.widgets.graph.sources import (
    graph_at,
    graph_ids,
    initial_graph_id,
    partitioned_graphs,
    shape_formatter,
)

Question = list[Any]

PICTURES_IN_A_PAGE = 12
NODES_SENT_AHEAD = 5_000
"""Of a larger diff only the start is sent ahead, so that the first screen is quick."""


def answer(report: Report, question: Question) -> str:
    """The packed reply, which holds either a value or an error."""
    try:
        return packed({"value": _value(report, question)})
    except LayoutError as error:
        return packed({"error": str(error)})
    except Exception:
        return packed(internal_error())


def picture(
    report: Report, graph_id: int, opened: Collection[str] | None, focus: Focus
) -> Picture:
    """The picture that a ``graph`` question asks for; by default, of the culprit."""
    if opened in (None, "all") and focus == Focus():
        culprit = initial_selection(report)
        focus = Focus(culprit.get("module"), culprit.get("node"))
    if opened == "all":
        opened = every_module(graph_at(report, graph_id))
    return Picture(report, graph_id, opened, focus)


def initial_questions(report: Report, tabs: Collection[str]) -> Iterator[Question]:
    """The questions to answer in advance, since a busy kernel cannot reply."""
    selection = initial_selection(report)
    path = selection.get("module")
    if "modules" in tabs and path is not None and path in report.modules:
        row = list(report.modules).index(report.modules[path].path)
        yield ["modules", row // MODULES_IN_A_PAGE]
    if "passes" in tabs:
        index = selection.get("pass")
        index = initial_pass(report.passes) if index is None else index
        if index is not None:
            is_large = report.passes[index].nodes_after > NODES_SENT_AHEAD
            yield ["start", index] if is_large else ["diff", index, index]


def page_questions(report: Report) -> Iterator[Question]:
    """Every question that a view with no kernel can ask."""
    for page in _pages(len(report.modules), MODULES_IN_A_PAGE):
        yield ["modules", page]
    for index, record in enumerate(report.passes):
        if is_shown(record):
            yield ["diff", index, index]
    yield ["lineage"]
    for number, search in enumerate(report.bisections):
        for page in _pages(len(search.steps), STEPS_IN_A_PAGE):
            yield ["steps", number, page]
    for graph_id in page_graph_ids(report):
        yield ["graph", graph_id, None, None, None]
        yield ["graph", graph_id, "all", None, None]


def page_graph_ids(report: Report) -> list[int]:
    """The graphs that a page draws: the initial ones, and the end of each stage."""
    log = report.passes
    passes = [p for p in graph_ids(report) if p >= 0]
    ends = {log[p].stage: p for p in sorted(passes, key=lambda p: -log[p].depth)}
    wanted = [initial_graph_id(report), initial_selection(report).get("pass")]
    wanted += partitioned_graphs(report)
    chosen = dict.fromkeys(p for p in (*wanted, *ends.values()) if p is not None)
    return sorted(list(chosen)[:PICTURES_IN_A_PAGE])


def _value(report: Report, question: Question) -> object:
    match question:
        case ["modules", int(page)]:
            return module_details(report.modules, page)
        case ["diff", int(first), int(last)]:
            shown = ShownDiff.of(report.passes, first, last)
            return diff_data(shown, shape_formatter(report, last))
        case ["start", int(index)]:
            shown = ShownDiff.of(report.passes, index, index)
            return diff_preview(shown, shape_formatter(report, index))
        case ["lineage"]:
            return lineage_data(report.passes)
        case ["steps", int(number), int(page)]:
            return step_details(report.bisections[number], page)
        case ["graph", int(graph_id), opened, module, node]:
            return picture(report, graph_id, opened, Focus(module, node)).data()
        case ["values", int(number)]:
            script = report.culprits[number].script
            return base64.b64encode((script and script.values) or b"").decode()
    raise ValueError(f"There is no answer to {question!r}")


def _pages(count: int, size: int) -> range:
    return range(-(-count // size))
