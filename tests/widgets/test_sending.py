import json
import math
from dataclasses import replace

from fxwidgets.records.passes import PassLog
from fxwidgets.widgets.views import ReportView
from tests.widgets.reports import layered


def test_a_part_that_json_cannot_hold_is_an_error_that_spares_the_others():
    report = layered(2)
    untimed = replace(report.passes[0], seconds=math.nan)
    report = replace(report, passes=PassLog((untimed,)))

    state = ReportView(report).get_state()

    assert "not JSON compliant" in json.loads(state["_passes"])["traceback"]
    rows = json.loads(state["_modules"])["value"]["rows"]
    assert [row[0] for row in rows] == list(report.modules)
