"""The data that a view asks for when it needs it: diffs, pictures and details.

A question is a JSON array. A kernel answers any; a page carries its answers with it.
"""

import base64
from collections.abc import Collection, Iterator
from typing import Any

from fxwidgets.records.diffing.matching import diff_snapshots
from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.report import Report
from fxwidgets.widgets.data.diffs import diff_data, diff_start
from fxwidgets.widgets.data.encoding import internal_error, packed
from fxwidgets.widgets.data.lineage import lineage_data
from fxwidgets.widgets.data.modules import MODULES_IN_A_PAGE, module_details
from fxwidgets.widgets.data.passes import is_shown, opening_pass
from fxwidgets.widgets.data.places import opening_selection
from fxwidgets.widgets.data.searches import STEPS_IN_A_PAGE, step_details
from fxwidgets.widgets.graph.layout import LayoutError
from fxwidgets.widgets.graph.outline import Focus, every_module
from fxwidgets.widgets.graph.picture import Picture
from fxwidgets.widgets.graph.points import (
    graph_at,
    opening_point,
    points,
    shape_speller,
)

Question = list[Any]

PICTURES_IN_A_PAGE = 12
NODES_SENT_AHEAD = 5_000
"""Of a larger diff only the start is sent ahead, so that the first screen is quick."""


def answer(report: Report, question: Question) -> str:
    """The packed reply. Errors are replies too."""
    try:
        return packed({"value": _value(report, question)})
    except LayoutError as error:
        return packed({"error": str(error)})
    except Exception:
        return packed(internal_error())


def picture(
    report: Report,
    point: int,
    opened: Collection[str] | None,
    module: str | None,
    node: str | None,
) -> Picture:
    """The picture that a ``graph`` question asks for; by default, of the culprit."""
    if opened in (None, "all") and module is None and node is None:
        culprit = opening_selection(report)
        module, node = culprit.get("module"), culprit.get("node")
    if opened == "all":
        opened = every_module(graph_at(report, point))
    return Picture(report, point, opened, Focus(module, node))


def opening_questions(report: Report, tabs: Collection[str]) -> Iterator[Question]:
    """What a view shows first, to send ahead: a busy kernel answers nothing."""
    selection = opening_selection(report)
    path = selection.get("module")
    if "modules" in tabs and path is not None and path in report.modules:
        place = list(report.modules).index(report.modules[path].path)
        yield ["modules", place // MODULES_IN_A_PAGE]
    if "passes" in tabs:
        index = selection.get("pass")
        index = opening_pass(report.passes) if index is None else index
        if index is not None:
            is_large = report.passes[index].nodes_after > NODES_SENT_AHEAD
            yield ["start", index] if is_large else ["diff", index, index]


def page_questions(report: Report) -> Iterator[Question]:
    """All that a view with no kernel can ask."""
    for page in _pages(len(report.modules), MODULES_IN_A_PAGE):
        yield ["modules", page]
    for index, record in enumerate(report.passes):
        if is_shown(record):
            yield ["diff", index, index]
    yield ["lineage"]
    for number, search in enumerate(report.bisections):
        for page in _pages(len(search.steps), STEPS_IN_A_PAGE):
            yield ["steps", number, page]
    for point in page_points(report):
        yield ["graph", point, None, None, None]
        yield ["graph", point, "all", None, None]


def page_points(report: Report) -> list[int]:
    """The graphs that a page draws: the opening ones, and the end of each stage."""
    log = report.passes
    passes = [p for p in points(report) if p >= 0]
    ends = {log[p].stage: p for p in sorted(passes, key=lambda p: -log[p].depth)}
    wanted = [opening_point(report), opening_selection(report).get("pass")]
    chosen = dict.fromkeys(p for p in (*wanted, *ends.values()) if p is not None)
    return sorted(list(chosen)[:PICTURES_IN_A_PAGE])


def _value(report: Report, question: Question) -> object:
    match question:
        case ["modules", int(page)]:
            return module_details(report.modules, page)
        case ["diff", int(first), int(last)]:
            return diff_data(_diff(report, first, last), shape_speller(report, last))
        case ["start", int(index)]:
            return diff_start(report.passes[index].diff, shape_speller(report, index))
        case ["lineage"]:
            return lineage_data(report.passes)
        case ["steps", int(number), int(page)]:
            return step_details(report.bisections[number], page)
        case ["graph", int(point), opened, module, node]:
            return picture(report, point, opened, module, node).data()
        case ["values", int(number)]:
            script = report.culprits[number].script
            return base64.b64encode((script and script.values) or b"").decode()
    raise ValueError(f"There is no answer to {question!r}")


def _diff(report: Report, first: int, last: int) -> GraphDiff:
    if first == last:
        return report.passes[last].diff
    return diff_snapshots(report.passes[first].before, report.passes[last].after)


def _pages(count: int, size: int) -> range:
    return range(-(-count // size))
