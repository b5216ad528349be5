"""The widget that runs a model's export and shows what it finds, as it finds it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import graphviz

from fxwidgets.records.events import Event, Listener, Progress, advance
from fxwidgets.records.modules import ModuleRecord
from fxwidgets.records.report import Report
from fxwidgets.repairing.repair import run_repair
from fxwidgets.reports.repairs import is_worth_repairing
from fxwidgets.run import export_alone, run
from fxwidgets.running.job import prepare
from fxwidgets.values.inputs import read_input_set
from fxwidgets.widgets import notebook
from fxwidgets.widgets.answers import Question
from fxwidgets.widgets.base import ReportWidget
from fxwidgets.widgets.data.encoding import packed
from fxwidgets.widgets.data.verdict import Work, heading
from fxwidgets.widgets.pacing import Pacer
from fxwidgets.widgets.static_html.report import UNFINISHED, unfinished_html

_MODULES_SHOWN_UNDER_TEST = 2_000
_COMMANDS = ("run", "repair", "show fixes", "add inputs", "export")


class ExportExplorer(ReportWidget):
    """Says whether a model exports and, if not, what is at fault.

    It takes the arguments of ``explore``, and only checks them. It runs when it is
    displayed or when ``report`` is read; inside a container, when the cell ends.

    >>> import torch
    >>> explorer = ExportExplorer(torch.nn.Linear(4, 2), torch.ones(3, 4))
    >>> explorer.report.outcome
    'ok'
    """

    def __init__(self, model: object, inputs: object, **options: Any) -> None:
        names = ["layout", "tab", *(n for n in options if n.startswith("selected_"))]
        given = [name for name in names if name in options and self.has_trait(name)]
        traits = {name: options.pop(name) for name in given}
        self._job = prepare(model, inputs, options)
        self._has_run = False
        self._work: Work | None = None
        self._shows_repair = False
        self._repair_has_ended = False
        # Of a repair's report and the unfixed model's, the one that is not shown.
        self._set_aside: Report | None = None
        self._saved_card: object = None
        self._awaits_container = False
        super().__init__(self._job.first_report(), final=False, **traits)
        self._send_progress(None)
        self._awaits_container = True

    @property
    def report(self) -> Report:
        """What the card shows. Reading it starts the first run."""
        self._run_once()
        return self._report

    def run(self, **changed_options: Any) -> Report:
        """Run again, without any fixes, and with these options changed from now on."""
        self._refuse_if_busy()
        self._job = self._job.changed(changed_options)
        self._forget_repair()
        return self._explore()

    def repair(self, **changed_options: Any) -> Report:
        """Look for fixes as ``fxwidgets.repair`` does, and show the model with them.

        The model and its files are not changed. Options change as they do in ``run``.
        """
        self._refuse_if_busy()
        self._job = self._job.changed(changed_options)
        if changed_options:
            self._forget_repair()
        elif self._has_run and not self._shows_repair:
            self._set_aside = self._report
        return self._repair()

    def export_module(self, path: str) -> ModuleRecord:
        """Try to export one submodule alone, and return what is then known of it.

        Raises:
            RuntimeError: If the report has fixes, which that export would lack.
            TypeError: If the explorer checks an ``artifact``, and so exports nothing.
        """
        return self._export_alone([self.report.modules[path].path]).modules[path]

    def to_graphviz(self) -> graphviz.Digraph:
        """The graph as the Graph tab shows it, to render for slides."""
        self._run_once()
        return self._to_graphviz()

    @property
    def model_id(self) -> str:
        """The name by which containers refer to this widget.

        A read of it is the only sign that a container is about to show the widget.
        """
        if self._awaits_container:
            self._awaits_container = False
            notebook.when_cell_ends(self._run_once)
        return str(super().model_id)

    def close(self) -> None:
        """Remove the widget from the page, and let the kernel free the model."""
        self._awaits_container = False
        super().close()

    def _ipython_display_(self) -> None:
        self._awaits_container = False
        if notebook.kernel() is None:
            print(self.report)
        else:
            self._publish()
            self._run_once()

    def _as_text(self) -> str:
        if work := self._unfinished_work:
            return f"{heading(self._report, work=work)['headline']}\n  {UNFINISHED}"
        if self._has_run:
            return super()._as_text()
        return "This explorer has not run yet. Outside a notebook, print its .report."

    def _as_html(self, name: str) -> str:
        if (work := self._unfinished_work) or not self._has_run:
            return unfinished_html(self._report, name, work or "exploring")
        return super()._as_html(name)

    @property
    def _unfinished_work(self) -> Work | None:
        """A repair or a whole run under way. A run gets its duration when it ends."""
        has_ended = self._work == "exploring" and self._report.seconds
        return None if has_ended else self._work

    def _run_once(self) -> None:
        if not self._has_run:
            self.run()

    def _explore(self) -> Report:
        if self._has_run:
            self._clear_selection()
        self._has_run = True
        return self._stream(self._job.first_report(), partial(run, self._job))

    def _repair(self) -> Report:
        unfixed = self._set_aside

        def to_the_end(listen: Listener) -> Report:
            report = run_repair(self._job, listen, unfixed)
            self._repair_has_ended = True
            return report

        if self._has_run and unfixed is not self._report:
            self._clear_selection()
        self._has_run = self._shows_repair = True
        self._repair_has_ended = False
        start = unfixed or self._job.first_report()
        return self._stream(start, to_the_end, "repairing")

    def _forget_repair(self) -> None:
        self._set_aside = None
        self._shows_repair = self._repair_has_ended = False

    def _show_fixes(self, wanted: bool) -> None:
        """Switch between the verdicts with and without the fixes."""
        self._refuse_if_busy()
        other = self._set_aside
        if wanted == self._shows_repair:
            return
        if wanted and other is None:
            raise LookupError("A later run has replaced those fixes.")
        self._set_aside, self._shows_repair = self._report, wanted
        if other is None:
            self._explore()
        else:
            self._settle(other)

    def _add_inputs(self, index: int, text: str) -> None:
        """Run again with the inputs of a limit, which has ``text`` on the screen.

        With fixes it repairs again, since a fault may hide the limit without them.
        """
        self._refuse_if_busy()
        limit = next(iter(self._report.limits[index : index + 1]), None)
        if limit is None or limit.text != text or limit.inputs is None:
            raise LookupError("A later run has replaced that limit.")
        input_sets = [*self._job.input_sets, read_input_set(limit.inputs)]
        self._job = replace(self._job, input_sets=input_sets)
        if self._report.fixes:
            self._forget_repair()
            self._job = self._job.changed({})
            self._repair()
        else:
            self.run()

    def _export_alone(self, paths: list[str] | None) -> Report:
        self._refuse_if_busy()
        report = self.report
        if report.fixes:
            raise RuntimeError(
                "The report is of the model with fixes, and a module would be exported "
                "alone without them. Call run() first, to explore the unfixed model."
            )
        return self._stream(report, partial(export_alone, self._job, report, paths))

    def _stream(
        self,
        report: Report,
        task: Callable[[Listener], Report],
        work: Work = "exploring",
    ) -> Report:
        """Show the events of ``task`` as they come, and keep them if it is stopped."""
        progress = Progress("Starting")

        def update() -> None:
            with self.hold_sync():
                self._send_progress(progress)
                self._show(report, work=work)
                if self._output.is_displayed and self._card() != self._saved_card:
                    self._revise_snapshot()

        def listen(event: Event) -> None:
            nonlocal report, progress
            report = advance(report, event)
            progress = event if isinstance(event, Progress) else progress
            paced_update()

        paced_update = Pacer(update)
        self._work = work
        try:
            update()
            report = task(listen)
        finally:
            self._work = None
            self._settle(report)
        return report

    def _settle(self, report: Report) -> None:
        with self.hold_sync():
            self._show(report)
            self._send_progress(None)
            self._finalise()

    def _show(self, report: Report, *, work: Work | None = None) -> None:
        # With other fixes the model has other passes, nodes and searches.
        now, before = report.fixes, self._report.fixes
        if (now or before) and now is not before:
            self._clear_selection()
        super()._show(report, work=work)

    def _revise_snapshot(self) -> None:
        self._saved_card = self._card()
        super()._revise_snapshot()

    def _card(self) -> object:
        """What a notebook that is saved during a run must have of the screen."""
        report = self._report
        top = heading(report, work=self._unfinished_work)
        counts = len(report.culprits), len(report.limits), len(report.fixes)
        return self._has_run, top, counts

    def _send_progress(self, progress: Progress | None, error: str = "") -> None:
        repaired = self._report if self._shows_repair else self._set_aside
        is_open = not (self._work or self._repair_has_ended)
        self._progress = {
            "stage": progress and progress.stage,
            "modules": progress.modules[:_MODULES_SHOWN_UNDER_TEST] if progress else (),
            "started": self._has_run,
            "exporters": self._job.exporters.names,
            "exporter": self._job.exporters.current,
            "exportsAlone": not (self._report.fixes or self._report.artifact),
            "repairable": is_open and is_worth_repairing(self._report),
            "fixes": len(repaired.fixes) if repaired else 0,
            "error": error,
        }

    def _refuse_if_busy(self) -> None:
        if self._work:
            raise RuntimeError(
                "This explorer is running, and two exports cannot overlap. "
                "Start the next one when it has returned."
            )

    def _clear_selection(self) -> None:
        with self.hold_sync():
            for name in self.trait_names():
                if name.startswith("selected_"):
                    setattr(self, name, None)

    def _receive(self, _: object, message: dict[str, Any], __: object) -> None:
        question = message["question"]
        if question[0] in _COMMANDS:
            notebook.between_cells(partial(self._execute, message["id"], question))
        else:
            super()._receive(_, message, __)

    def _execute(self, number: str, command: Question) -> None:
        """Run a button's command. No cell can show an exception, so the card does."""
        try:
            match command:
                case ["run"]:
                    self.run()
                case ["run", str(name)]:
                    self.run(exporter=self._job.exporters.exporter(name))
                case ["repair"]:
                    self.repair()
                case ["show fixes", bool(wanted)]:
                    self._show_fixes(wanted)
                case ["add inputs", int(index), str(text)]:
                    self._add_inputs(index, text)
                case ["export", paths]:
                    self._export_alone(paths)
        except KeyboardInterrupt:
            self._send_progress(None, "Interrupted. What was found so far is kept.")
        except Exception as error:
            self._send_progress(None, f"{type(error).__name__}: {error}")
        self.send({"id": number, "answer": packed({"value": None})})
