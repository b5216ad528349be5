"""How each record shows itself in a notebook."""

from IPython.display import display

from fxwidgets.records.bisections import Bisection
from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.modules import ModuleTree
from fxwidgets.records.passes import PassLog, PassRecord
from fxwidgets.records.report import Report
from fxwidgets.reports.comparison import Comparison
from fxwidgets.widgets import notebook
from fxwidgets.widgets.static_html.records import record_html
from fxwidgets.widgets.views import BisectionView, ModuleView, PassView, ReportView


def show(record: object) -> None:
    """Display a view of ``record``, or print it where there is no notebook."""
    if notebook.kernel() is None:
        print(record)
        return
    match record:
        case Report():
            display(ReportView(record))
        case ModuleTree():
            display(ModuleView(record))
        case PassLog() | PassRecord() | GraphDiff():
            display(PassView(record))
        case Bisection():
            display(BisectionView(record))
        case _:
            bundle = {"text/html": record_html(record), "text/plain": str(record)}
            display(bundle, raw=True)
    if isinstance(record, Comparison) and record.diff:
        display(PassView(record.diff))
