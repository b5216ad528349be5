"""The data that a view is sent at once: one part for each area of the screen."""

from collections.abc import Callable, Iterable
from operator import is_

from fxwidgets.records.collector import collector_paused
from fxwidgets.records.report import Report
from fxwidgets.reports.noise import required_sqnr
from fxwidgets.widgets.data.diagnostics import diagnostics_data
from fxwidgets.widgets.data.encoding import Json, internal_error
from fxwidgets.widgets.data.modules import modules_data
from fxwidgets.widgets.data.passes import passes_data
from fxwidgets.widgets.data.searches import searches_data
from fxwidgets.widgets.data.verdict import Work, verdict_data
from fxwidgets.widgets.graph.sources import graphs_data

TABS = ("modules", "passes", "graph", "bisection", "diagnostics")
PARTS = ("verdict", *TABS)


class Parts:
    """Builds the parts of successive reports, each only when its records change."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = tuple(names)
        self._built_from: dict[str, tuple[object, ...]] = {}

    @collector_paused()
    def changed(self, report: Report, *, work: Work | None = None) -> Json:
        """The parts that changed since the last call. One that fails holds an error."""
        builders = _builders(report, work)
        fresh: Json = {}
        for name in self._names:
            build, *records = builders[name]
            last = self._built_from.get(name)
            if last is not None and all(map(is_, last, records)):
                continue
            try:
                fresh[name] = {"value": build(*records)}
            except Exception:
                fresh[name] = internal_error()
            self._built_from[name] = tuple(records)
        return fresh


def _builders(
    report: Report, work: Work | None
) -> dict[str, tuple[Callable[..., object], *tuple[object, ...]]]:
    """For each part, a function and the records that its result depends on."""
    result = (report.outcome, report.compared, report.culprits, report.groups)
    caveats = (report.notes, report.setup, report.rest_exports, report.inputs)
    run = (report.exporter, report.versions, report.seconds, report.passes)
    repair = (report.fixes, report.attempts)
    drawn = (report.passes, report.traced_graph, report.culprits, report.modules)
    return {
        "verdict": (
            lambda *_: verdict_data(report, work=work),
            *(work, *result, report.limits, *caveats, *run, *repair),
        ),
        "modules": (modules_data, report.modules, required_sqnr(report)),
        "passes": (passes_data, report.passes),
        "graph": (lambda *_: graphs_data(report), *drawn, report.groups),
        "bisection": (searches_data, report.bisections, report.passes),
        "diagnostics": (diagnostics_data, report.diagnostics),
    }
