"""A view as static HTML, which a saved notebook shows when it has no kernel."""

from collections.abc import Collection, Iterator, Sequence

import graphviz

from fxwidgets.records.bisections import Bisection, Step
from fxwidgets.records.diagnostics import Diagnostic, Diagnostics, Section
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Report
from fxwidgets.reports.noise import required_sqnr
from fxwidgets.widgets.data.diagnostics import by_severity
from fxwidgets.widgets.data.searches import caption, result_label
from fxwidgets.widgets.data.verdict import Work
from fxwidgets.widgets.graph.layout import LayoutError, render
from fxwidgets.widgets.static_html import markup
from fxwidgets.widgets.static_html.markup import Markup, joined, left_out, prose, tag
from fxwidgets.widgets.static_html.modules import modules_html
from fxwidgets.widgets.static_html.passes import passes_html
from fxwidgets.widgets.static_html.verdict import verdict_html

MAX_SEARCHES = 4
MAX_STEPS = 24
MAX_DIAGNOSTICS = 20
MAX_SECTIONS = 4
MAX_GRAPH_BYTES = 150_000
STRIP_WIDTH = 32

UNFINISHED = "This was saved before the run ended. Run the cell for the whole result."


def report_html(
    report: Report, areas: Collection[str], name: str, extra: Markup | None = None
) -> Markup:
    """The given areas of the screen, in an element of the class ``name``."""
    alone = len(areas) == 1
    sections = [
        body if alone else markup.folded(title, tag("div", "inset", body), shown=shown)
        for title, body, shown in _sections(report, areas)
    ]
    verdict = verdict_html(report) if "verdict" in areas else None
    note = "This is a saved snapshot. Run the cell to explore all of it."
    return markup.sheet(verdict, *sections, extra, tag("div", "quiet", note), name=name)


def unfinished_html(report: Report, name: str, work: Work) -> Markup:
    """The card alone, which is cheap enough to build during a run."""
    note = tag("div", "quiet", UNFINISHED)
    return markup.sheet(verdict_html(report, work=work), note, name=name)


def graph_html(graph: graphviz.Digraph) -> Markup:
    try:
        svg = render(graph.source, "svg")
    except LayoutError as error:
        return tag("div", "quiet", prose(str(error)))
    if len(svg) > MAX_GRAPH_BYTES:
        return tag("div", "quiet", "Left out: a graph too large to save.")
    return markup.image(svg, "The graph, with most modules collapsed")


def diagnostics_html(diagnostics: Diagnostics) -> Markup:
    shown = by_severity(diagnostics)[:MAX_DIAGNOSTICS]
    rest = left_out(len(diagnostics) - len(shown), "lesser diagnostic")
    return joined([*map(_diagnostic, shown), rest] if shown else ["No diagnostics."])


def _sections(
    report: Report, areas: Collection[str]
) -> Iterator[tuple[Markup, Markup, bool]]:
    def title(name: str, size: str) -> Markup:
        return joined([tag("b", "", name), " ", tag("span", "quiet", size)])

    if "modules" in areas and (tree := report.modules):
        table = modules_html(tree, required_sqnr(report))
        yield title("Modules", f"{len(tree):,}"), table, True
    if "passes" in areas and (log := report.passes):
        changed = f"{sum(record.changed for record in log)} of {len(log)} changed"
        yield title("Passes", f"{changed} the graph"), passes_html(log), False
    if "bisection" in areas and (searches := report.bisections):
        size = counted(len(searches), "search", "searches")
        yield title("Bisection", size), _searches(searches), False
    if "diagnostics" in areas and (found := report.diagnostics):
        yield title("Diagnostics", str(len(found))), diagnostics_html(found), False


def _searches(searches: Sequence[Bisection]) -> Markup:
    rest = left_out(len(searches) - MAX_SEARCHES, "more search", "more searches")
    parts = (part for search in searches[:MAX_SEARCHES] for part in _search(search))
    return joined([*parts, rest])


def _search(search: Bisection) -> Iterator[Markup | None]:
    rows = [
        (
            str(number),
            tag("code", "code", _strip(step, len(search.items))),
            result_label(search, step.result),
            step.measure,
            step.summary,
        )
        for number, step in enumerate(search.steps[:MAX_STEPS], 1)
    ]
    yield tag("div", "paragraph", tag("b", "", search.title))
    for culprit in search.culprits[:MAX_STEPS]:
        title = tag("b", "", culprit.title)
        yield tag("div", "paragraph", "✕ ", title, " ", prose(culprit.reason))
    if meaning := caption(search):
        yield tag("div", "quiet", meaning)
    yield markup.table(["step", search.over, "result", search.measure, ""], rows)
    yield left_out(len(search.steps) - len(rows), "later step")
    yield from (tag("div", "quiet", prose(note)) for note in search.notes)


def _strip(step: Step, items: int) -> str:
    """The ranges that a step tried, drawn in characters."""
    width = min(STRIP_WIDTH, items)
    cells = ["░"] * width
    for start, end in step.ranges:
        first, last = start * width // max(1, items), -(-end * width // max(1, items))
        for index in range(max(0, first), min(width, last)):
            cells[index] = "█"
    return "".join(cells)


def _diagnostic(found: Diagnostic) -> Markup:
    about = [found.rule, found.location, found.count > 1 and f"×{found.count}"]
    details = tag("span", "quiet", " · ".join(str(part) for part in about if part))
    level = tag("b", "", found.level_name)
    line = joined([level, " ", prose(found.message), " ", details])
    if not found.sections:
        return tag("div", "paragraph", line)
    return markup.folded(line, *map(_section, found.sections[:MAX_SECTIONS]))


def _section(section: Section) -> Markup:
    text = section.text and markup.block(section.text)
    inner = map(_section, section.sections[:MAX_SECTIONS])
    return tag("div", "inset", markup.folded(section.title, text, *inner))
