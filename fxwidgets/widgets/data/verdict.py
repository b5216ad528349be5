"""The card at the top: the answer, the culprits and what qualifies them."""

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Group, Outcome, Report
from fxwidgets.records.source import Location
from fxwidgets.reports.verdict import by_fault, headline, mark, remarks, short_label
from fxwidgets.widgets.data import source
from fxwidgets.widgets.data.encoding import Json
from fxwidgets.widgets.data.selection import culprit_selection

MAX_DIFFERENCES = 200

_TONES = {Outcome.OK: "good", Outcome.INTERRUPTED: "neutral"}


def verdict_data(report: Report, *, running: bool = False) -> Json:
    undecided = running and report.outcome == Outcome.INTERRUPTED
    exploring = f"Exploring {report.model} with {report.exporter_title}"
    return {
        "tone": tone(report),
        "mark": "…" if undecided else mark(report.outcome),
        "headline": exploring if undecided else headline(report),
        "facts": facts(report),
        "exporter": report.exporter,
        "culprits": [
            _culprit(first, report) | {"others": [_other(c, report) for c in others]}
            for first, *others in by_fault(report.culprits)
        ],
        "remarks": remarks(report),
        "setup": report.setup,
        "inputs": report.inputs,
        "groups": [_group(group) for group in report.groups],
        "versions": list(report.versions.items()),
    }


def tone(report: Report) -> str:
    """How to colour the verdict. An export that was not checked is not green."""
    if report.outcome == Outcome.OK and not report.compared:
        return "caution"
    return _TONES.get(report.outcome, "bad")


def facts(report: Report) -> str:
    """The size of the run, in a few words."""
    parts = [counted(len(report.inputs), "input set")] if report.inputs else []
    if opset := report.versions.get("opset"):
        parts.append(f"opset {opset}")
    if report.seconds:
        parts.append(f"{report.seconds:.1f} s")
    return " · ".join(parts)


def _culprit(culprit: Culprit, report: Report) -> Json:
    file, line, script = culprit.file, culprit.line, culprit.script
    return source.culprit_summary(culprit) | {
        "advice": culprit.advice,
        "evidence": culprit.evidence,
        "line": source.line_data(Location(file, line)) if file and line else None,
        "excerpt": source.excerpt_data(culprit.excerpt),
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


def _group(group: Group) -> Json:
    worst_first = sorted(group.differences, key=lambda d: (d.close, -d.absolute))
    dynamic = group.shapes if group.shapes and not group.shapes.is_static else None
    return {
        "label": group.label,
        "inputSets": group.input_sets,
        "example": group.example,
        "ok": group.outcome == Outcome.OK,
        "outcome": group.outcome.value.replace("_", " "),
        "shapes": dynamic and dynamic.code(),
        "differences": [
            source.difference_data(d) for d in worst_first[:MAX_DIFFERENCES]
        ],
        "compared": len(group.differences),
    }
