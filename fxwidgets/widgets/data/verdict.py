"""The card at the top: the answer, the culprits, the limits and what qualifies them."""

from dataclasses import replace
from typing import Literal

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.limits import Effect, Limit
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Group, Outcome, Report
from fxwidgets.records.source import located
from fxwidgets.reports.grouping import by_fault, short_label
from fxwidgets.reports.ranges import range_text
from fxwidgets.reports.tolerance import worst_first
from fxwidgets.reports.verdict import (
    activity,
    checked_axes,
    errors_title,
    export_code,
    group_label,
    has_reservations,
    headline,
    mark,
    remarks,
)
from fxwidgets.widgets.data import source
from fxwidgets.widgets.data.delegation import left_behind_data
from fxwidgets.widgets.data.encoding import Json
from fxwidgets.widgets.data.ranges import range_rows
from fxwidgets.widgets.data.repair import repair_data
from fxwidgets.widgets.data.selection import culprit_selection, limit_selection

Work = Literal["exploring", "repairing"]
"""What an explorer is doing. Exporting modules alone counts as exploring."""

MAX_DIFFERENCES = 200

_TONES = {Outcome.OK: "good", Outcome.INTERRUPTED: "neutral"}
_EFFECT_HINTS = {
    Effect.WRONG: "Past this limit the program raises nothing, and differs from eager.",
    Effect.REFUSED: "Past this limit an error is raised.",
    Effect.UNCHECKED: "This is known from the export, and no run has confirmed it.",
}
_UNKNOWN_HINT = "This effect is from a later fxwidgets. Upgrade."


def verdict_data(report: Report, *, work: Work | None = None) -> Json:
    return heading(report, work=work) | {
        "facts": facts(report, work=work),
        "repair": repair_data(report, repairing=work == "repairing"),
        "culprits": [
            _culprit(first, report) | {"others": [_other(c, report) for c in others]}
            for first, *others in by_fault(report.culprits)
        ],
        "limits": [_limit(index, report) for index in range(len(report.limits))],
        "remarks": remarks(report),
        "code": [*export_code(report)],
        "inputs": report.inputs,
        "errorsTitle": errors_title(report),
        "groups": [_group(group, report) for group in report.groups],
        "versions": list(report.versions.items()),
    }


def heading(report: Report, *, work: Work | None) -> Json:
    """The card's tone, mark and headline."""
    if work == "repairing":
        text = f"Trying to fix {report.model} for {report.exporter_title}"
        return {"tone": "neutral", "mark": "…", "headline": text}
    if work and report.outcome == Outcome.INTERRUPTED:
        return _undecided(report)
    return {"tone": tone(report), "mark": mark(report), "headline": headline(report)}


def tone(report: Report) -> str:
    """How to colour the verdict. An unchecked or limited export is not green."""
    is_doubtful = has_reservations(report) or not report.compared
    if report.outcome == Outcome.OK and is_doubtful:
        return "caution"
    return _TONES.get(report.outcome, "bad")


def facts(report: Report, *, work: Work | None) -> str:
    """The size of the run, in a few words."""
    parts = [counted(len(report.inputs), "input set")] if report.inputs else []
    if opset := report.versions.get("opset"):
        parts.append(f"opset {opset}")
    if report.seconds and work != "repairing":
        parts.append(f"{report.seconds:.1f} s")
    return " · ".join(parts)


def _undecided(report: Report) -> Json:
    """A run has no outcome until its last probe, which may find a fault or a limit."""
    groups, text = report.groups, activity(report)
    if groups and all(g.outcome == Outcome.OK and g.compared for g in groups):
        passed = replace(report, outcome=Outcome.OK, compared=True, limits=[])
        text = f"{headline(passed)} so far"
    return {"tone": "neutral", "mark": "…", "headline": text}


def _culprit(culprit: Culprit, report: Report) -> Json:
    at, script = located(culprit.file, culprit.line, culprit.excerpt), culprit.script
    return source.culprit_summary(culprit) | {
        "advice": culprit.advice,
        "evidence": culprit.evidence,
        "line": source.line_data(at),
        "caller": source.line_data(culprit.caller),
        "excerpt": source.excerpt_data(culprit.excerpt),
        "range": (tensor := culprit.quantized)
        and {"text": range_text(tensor), "rows": range_rows(tensor)},
        "op": culprit.op,
        "nodes": culprit.nodes or ((culprit.node,) if culprit.node else ()),
        "onnxNodes": culprit.onnx_nodes,
        "traceback": culprit.traceback,
        "reproducer": culprit.reproducer(),
        "index": next(i for i, c in enumerate(report.culprits) if c is culprit),
        "valuesFile": script.values_name if script and script.values else None,
        "selection": culprit_selection(culprit, report),
    }


def _other(culprit: Culprit, report: Report) -> Json:
    selection = culprit_selection(culprit, report)
    return {"label": short_label(culprit), "selection": selection}


def _limit(index: int, report: Report) -> Json:
    limit = report.limits[index]
    return {
        "index": index,
        "text": limit.text,
        "effect": limit.label,
        "hint": _EFFECT_HINTS.get(limit.effect, _UNKNOWN_HINT),
        "group": group_label(limit, report),
        "module": _module_title(limit, report),
        "line": source.line_data(located(limit.file, limit.line, limit.excerpt)),
        "excerpt": source.excerpt_data(limit.excerpt),
        "evidence": limit.evidence,
        "hasInputs": limit.inputs is not None,
        "selection": limit_selection(limit, report),
    }


def _module_title(limit: Limit, report: Report) -> str | None:
    if limit.module is None or limit.module not in report.modules:
        return limit.module
    name = report.modules[limit.module].type
    return f"{limit.module} ({name})" if limit.module else f"{name} itself"


def _group(group: Group, report: Report) -> Json:
    listed = worst_first(group.differences)[:MAX_DIFFERENCES]
    return {
        "label": group.label,
        "inputSets": group.input_sets,
        "example": group.example,
        "ok": group.outcome == Outcome.OK,
        "outcome": group.outcome.value.replace("_", " "),
        "checked": [(axis.name, axis.listed) for axis in checked_axes(group)],
        "differences": [source.difference_data(d) for d in listed],
        "compared": len(group.differences),
        "leftBehind": left_behind_data(group.delegation, report),
    }
