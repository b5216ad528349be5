"""Each tab of the explorer as a widget of its own."""

from dataclasses import replace
from typing import Any

import graphviz

from fxwidgets.records.bisections import Bisection
from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.graphs import Snapshot
from fxwidgets.records.modules import ModuleTree
from fxwidgets.records.passes import PassLog, PassRecord
from fxwidgets.records.report import Report
from fxwidgets.widgets.base import ReportWidget
from fxwidgets.widgets.graph.sources import graph_ids
from fxwidgets.widgets.static_html.report import graph_html, report_html


class ReportView(ReportWidget):
    """A whole report that is finished, such as one that was loaded from a file."""


class ModuleView(ReportWidget):
    """The table of submodules, with their shapes and export statuses.

    >>> import torch, fxwidgets
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 2))
    >>> view = ModuleView(fxwidgets.trace_modules(model, torch.ones(3, 4)))
    >>> view.selected_module = "0"
    """

    _areas = ("modules",)

    def __init__(self, source: Report | ModuleTree, **traits: Any) -> None:
        if isinstance(source, ModuleTree):
            source = Report(modules=source)
        super().__init__(_report(source, self, "a ModuleTree"), **traits)

    def _as_text(self) -> str:
        return str(self._report.modules)


class PassView(ReportWidget):
    """The list of passes, and the diff of each.

    >>> import torch, fxwidgets
    >>> with fxwidgets.record_passes() as log:
    ...     _ = torch.export.export(torch.nn.ReLU(), (torch.ones(2),))
    >>> view = PassView(log, selected_pass=0)
    """

    _areas: tuple[str, ...] = ("passes",)

    def __init__(
        self, source: Report | PassLog | PassRecord | GraphDiff, **traits: Any
    ) -> None:
        self._source = source
        report = _report(_with_passes(source), self, "a PassLog or a GraphDiff")
        if isinstance(source, PassLog) and source.diagnostics:
            self._areas = ("passes", "diagnostics")
        super().__init__(report, **traits)

    def _as_text(self) -> str:
        whole = isinstance(self._source, Report)
        return str(self._report.passes if whole else self._source)


class BisectionView(ReportWidget):
    """The steps of a search, to play through.

    >>> import torch, fxwidgets
    >>> model, x = torch.nn.Tanh(), torch.ones(2)
    >>> search = fxwidgets.minimize(model, x, lambda graph, inputs: graph)
    >>> view = BisectionView(search, selected_step=(0, 0))
    """

    _areas = ("bisection",)

    def __init__(self, source: Report | Bisection | list[Bisection], **traits: Any):
        searches = source if isinstance(source, list) else [source]
        found = [search for search in searches if isinstance(search, Bisection)]
        given = Report(bisections=found) if len(found) == len(searches) else source
        super().__init__(_report(given, self, "a Bisection"), **traits)

    def _as_text(self) -> str:
        return "\n\n".join(map(str, self._report.bisections)) or "No search was run."


class GraphView(ReportWidget):
    """The graph after any pass, with modules that open and close.

    >>> import torch, fxwidgets
    >>> report = fxwidgets.explore(torch.nn.ReLU(), torch.ones(2), progress=False)
    >>> "relu" in GraphView(report).to_graphviz().source
    True
    """

    _areas = ("graph",)

    def __init__(
        self,
        source: Report | PassLog | PassRecord | GraphDiff | Snapshot,
        **traits: Any,
    ) -> None:
        if isinstance(source, Snapshot):
            source = PassRecord("graph", source.dialect, 0, 0.0, source, source)
        super().__init__(_report(_with_passes(source), self, "a PassLog"), **traits)

    def to_graphviz(self) -> graphviz.Digraph:
        """The graph as it is shown, to render for slides."""
        return self._to_graphviz()

    def _as_html(self, name: str) -> str:
        drawn = graph_html(self._to_graphviz()) if graph_ids(self._report) else None
        return report_html(self._report, self._areas, name, drawn)

    def _as_text(self) -> str:
        return "A graph, drawn in a running notebook; to_graphviz() gives it anywhere."


def _with_passes(source: object) -> object:
    if isinstance(source, GraphDiff):
        record = PassRecord("", "", 0, 0.0, source.before, source.after)
        # The diff may have used information that its two snapshots lack.
        vars(record)["diff"] = source
        source = record
    if isinstance(source, PassRecord):
        source = PassLog((source,))
    if isinstance(source, PassLog):
        # A log grows while its ``record_passes`` block runs, so copy it.
        log = replace(source)
        return Report(passes=log, diagnostics=log.diagnostics, exporter="")
    return source


def _report(source: object, view: ReportWidget, part: str) -> Report:
    if isinstance(source, Report):
        return source
    hint = "; pass its .report" if isinstance(source, ReportWidget) else ""
    raise TypeError(
        f"{type(view).__name__} shows a Report or {part}, "
        f"not {type(source).__name__}{hint}"
    )
