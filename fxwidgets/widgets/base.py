"""The base class of every view: a report, some tabs and one selection."""

from typing import Any

import anywidget
import traitlets
from IPython.display import display

from fxwidgets.records.report import Report
from fxwidgets.widgets import assets, notebook
from fxwidgets.widgets.answers import answer, initial_questions, picture
from fxwidgets.widgets.data.encoding import internal_error, json_text
from fxwidgets.widgets.data.membership import is_line_outside, is_node_outside
from fxwidgets.widgets.data.selection import initial_selection
from fxwidgets.widgets.data.verdict import Work
from fxwidgets.widgets.graph.outline import Focus
from fxwidgets.widgets.graph.sources import initial_graph_id
from fxwidgets.widgets.parts import PARTS, TABS, Parts
from fxwidgets.widgets.snapshot import SnapshotOutput
from fxwidgets.widgets.static_html.report import report_html


def _sent() -> Any:
    """A trait that only Python writes. ``session.js`` reads it by its name."""
    return traitlets.Any(None).tag(sync=True)


def _part() -> Any:
    """A trait for one of ``PARTS``, which may be large."""
    return _sent().tag(to_json=_as_json_text)


def _as_json_text(value: object, _widget: object) -> str:
    """As text, since ipywidgets would search each cell of a table for buffers."""
    try:
        return json_text(value)
    except (TypeError, ValueError):
        return json_text(internal_error())


class ReportWidget(anywidget.AnyWidget):
    """Shows parts of a report.

    Attributes:
        tab: ``modules``, ``passes``, ``graph``, ``bisection`` or ``diagnostics``.
        selected_module: A ``named_modules()`` path. A new one clears a selected node
            or line that is outside it.
        selected_pass: An index into the report's passes.
        selected_node: The name of a node in that pass's graphs.
        selected_line: A file and a line number.
        selected_step: An index into the report's bisections, and one into its steps.
    """

    _esm = assets.script("widget.js")
    _areas: tuple[str, ...] = PARTS

    tab = traitlets.Enum(TABS, default_value=TABS[0]).tag(sync=True)
    selected_module = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    selected_pass = traitlets.Int(None, allow_none=True, min=0).tag(sync=True)
    selected_node = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    selected_line = traitlets.Tuple(
        traitlets.Unicode(), traitlets.Int(), default_value=None, allow_none=True
    ).tag(sync=True)
    selected_step = traitlets.Tuple(
        traitlets.Int(), traitlets.Int(), default_value=None, allow_none=True
    ).tag(sync=True)

    # The modules that are open in the graph on the screen. Only the browser writes it.
    _opened = traitlets.Any(None).tag(sync=True)

    _frame = _sent()
    _progress = _sent()
    _answers = _sent()
    _snapshot = _sent()
    _verdict = _part()
    _modules = _part()
    _passes = _part()
    _graph = _part()
    _bisection = _part()
    _diagnostics = _part()

    def __init__(self, report: Report, *, final: bool = True, **traits: Any) -> None:
        self._report = report
        # Every tab takes the names of passes and the statuses of modules from these.
        self._parts = Parts({*self._areas, "modules", "passes"})
        self._output = SnapshotOutput()
        frame = {"areas": self._areas, "snapshot": self._output.name}
        super().__init__(_frame=frame, **traits)
        self.on_msg(self._receive)
        notebook.close_on_rerun(self)
        with self.hold_sync():
            self._show(report, work=None if final else "exploring")
            self._finalise()

    def open(self) -> None:
        """Connect to the front end, also after ``close``."""
        self.__dict__.pop("_repr_mimebundle_", None)
        self.layout.open()
        super().open()

    def close(self) -> None:
        """Remove the widget from the page, and let the kernel free it."""
        # ipywidgets also closes an object whose constructor raised.
        if self.comm is not None:
            super().close()
            self.layout.close()
            self._model_id = self.layout._model_id = None

    def set_state(self, sync_data: dict[str, Any]) -> None:
        """Take the screen's changes, the module last.

        Links pass on one trait at a time. A view that got the module before the node
        would clear its old node, and its link would then clear the new one here.
        """
        names = sorted(sync_data, key=lambda name: name == "selected_module")
        super().set_state({name: sync_data[name] for name in names})

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __str__(self) -> str:
        return self._as_text()

    def _ipython_display_(self) -> None:
        if notebook.kernel() is None:
            print(self)
        else:
            self._publish()

    @traitlets.validate("selected_module")
    def _check_module(self, proposal: Any) -> str | None:
        path: str | None = proposal["value"]
        if path is None or not self._report.modules:
            return path
        try:
            return self._report.modules[path].path
        except KeyError as error:
            raise traitlets.TraitError(error.args[0]) from None

    @traitlets.observe("selected_module")
    def _clear_outside_module(self, change: Any) -> None:
        report, module = self._report, change["new"]
        node, line = self.selected_node, self.selected_line
        if node and is_node_outside(report, node, module):
            self.selected_node = None
        if line and is_line_outside(report, line[0], line[1], module):
            self.set_trait("selected_line", None)

    def _publish(self) -> None:
        """Output the widget, and below it the static HTML that a live widget hides."""
        self.open()
        bundle, metadata = self._repr_mimebundle_() or ({}, {})
        display(bundle | {"text/plain": ""}, metadata=metadata, raw=True)
        # The browser paints the widget while the kernel writes the HTML.
        self._revise_snapshot()
        self._output.display()

    def _show(self, report: Report, *, work: Work | None = None) -> None:
        """Send what has changed, and go to the culprit if nothing is selected."""
        self._report = report
        with self.hold_sync():
            changed = self._parts.changed(report, work=work)
            for name, part in changed.items():
                setattr(self, f"_{name}", part)
            if changed:
                self._answers = None
            if {self.selected_module, self.selected_node, self.selected_pass} == {None}:
                self._select_culprit()

    def _finalise(self) -> None:
        """After a run, send the first screen's answers and update the static HTML."""
        questions = initial_questions(self._report, self._areas)
        self._answers = [[asked, answer(self._report, asked)] for asked in questions]
        if self._output.is_displayed:
            self._revise_snapshot()

    def _select_culprit(self) -> None:
        selection = initial_selection(self._report)
        if self._report.modules and selection.get("module") not in self._report.modules:
            selection.pop("module", None)
        for name, value in selection.items():
            setattr(self, f"selected_{name}", value)

    def _revise_snapshot(self) -> None:
        self._output.revise(self._as_text(), self._as_html)
        self._snapshot = self._output.for_browser()

    def _as_html(self, name: str) -> str:
        return report_html(self._report, self._areas, name)

    def _as_text(self) -> str:
        return str(self._report)

    def _to_graphviz(self) -> Any:
        """The selected graph, with the same modules open as on the screen."""
        graph_id = self.selected_pass
        log = self._report.passes
        if graph_id is None or not (0 <= graph_id < len(log) and log[graph_id].after):
            graph_id = initial_graph_id(self._report)
        if graph_id is None:
            raise ValueError("There is no graph to draw: no pass was recorded.")
        focus = Focus(self.selected_module, self.selected_node)
        return picture(self._report, graph_id, self._opened, focus).to_graphviz()

    def _receive(self, _: object, message: dict[str, Any], __: object) -> None:
        reply = answer(self._report, message["question"])
        self.send({"id": message["id"], "answer": reply})
