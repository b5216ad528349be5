"""The records that need no interaction, and so are only ever static."""

from fxwidgets.records.analyses import AnalysisResult
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.diagnostics import Diagnostics
from fxwidgets.records.fixes import Fix
from fxwidgets.records.limits import Limit
from fxwidgets.records.scaling import ScalingProfile
from fxwidgets.reports.comparison import Comparison
from fxwidgets.widgets.static_html.comparison import comparison_html
from fxwidgets.widgets.static_html.markup import Markup, block, sheet, table, tag
from fxwidgets.widgets.static_html.repair import fix_html
from fxwidgets.widgets.static_html.report import diagnostics_html
from fxwidgets.widgets.static_html.scaling import scaling_html
from fxwidgets.widgets.static_html.verdict import culprit_html, limit_html


def record_html(record: object) -> Markup:
    match record:
        case Culprit():
            return sheet(tag("div", "card bad", culprit_html(record)))
        case Limit():
            return sheet(tag("div", "card caution", limit_html(record)))
        case Fix():
            tone = "good" if record.is_complete else "caution"
            return sheet(tag("div", f"card {tone}", fix_html(record)))
        case Diagnostics():
            return sheet(diagnostics_html(record))
        case Comparison():
            return sheet(*comparison_html(record))
        case ScalingProfile():
            return sheet(*scaling_html(record))
        case AnalysisResult(title, columns, rows):
            cells = [["" if c is None else str(c) for c in row] for row in rows]
            found = table(columns, cells) if rows else tag("div", "quiet", "None.")
            return sheet(tag("b", "", title), found)
    return sheet(block(str(record)))
