"""A report's answer in plain words, the same in every view."""

from collections.abc import Iterator, Sequence
from textwrap import indent

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.limits import CheckedAxis, Limit
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Group, Outcome, Report
from fxwidgets.reports.encoding import UnknownValue
from fxwidgets.reports.tolerance import tolerance_remarks

_HEADLINES = {
    Outcome.OK: "{model} exports with {exporter}",
    Outcome.EXPORT_FAILED: "{model} does not export with {exporter}",
    Outcome.RUN_FAILED: "{model} exports with {exporter}, but the export fails to run",
    Outcome.MISMATCH: "{model} exports with {exporter}, but gives different results",
    Outcome.EAGER_FAILED: "{model} fails in eager mode, before any export",
    Outcome.CRASHED: "The process exploring {model} with {exporter} ended abnormally",
    Outcome.INTERRUPTED: "Exploring {model} with {exporter} was interrupted",
}
_MARKS = {Outcome.OK: "✓", Outcome.INTERRUPTED: "■"}


def mark(report: Report) -> str:
    if report.outcome == Outcome.OK and report.limits:
        return "!"
    return _MARKS.get(report.outcome, "✕")


def headline(report: Report) -> str:
    """The answer in one sentence."""
    template = _HEADLINES[report.outcome]
    text = template.format(model=report.model, exporter=report.exporter_title)
    if report.outcome != Outcome.OK:
        return text
    if report.compared:
        text += " and matches eager" + (" on these inputs" if report.limits else "")
    if report.limits:
        text += f", but has {counted(len(report.limits), 'limit')}"
    return text if report.compared else f"{text}; results were not compared"


def remarks(report: Report) -> list[str]:
    """The sentences that follow the culprits: what was shown, and what was not."""
    several = len(report.groups) > 1
    sentences = [
        f"{group.label}: {group.failure}" if several else group.failure
        for group in report.groups
        if group.failure and (not report.culprits or group.outcome == Outcome.MISMATCH)
    ]
    sentences += _checked_sizes(report)
    errors = [d.absolute for group in report.groups for d in group.differences]
    if report.outcome == Outcome.OK and report.compared and errors:
        results = counted(len(errors), "result")
        sentences.append(f"{results} compared; the largest error is {max(errors):.2g}.")
    sentences += tolerance_remarks(report)
    if report.rest_exports:
        sentences.append("The rest of the model exports.")
    return [*_upgrade_note(report), *sentences, *report.notes]


def _checked_sizes(report: Report) -> Iterator[str]:
    for group in report.groups:
        if axes := ", ".join(map(str, checked_axes(group))):
            verb = "checked" if group.compared else "run"
            start = f"{group.label}: {verb}" if group.label else verb.capitalize()
            yield f"{start} for {axes}."


def checked_axes(group: Group) -> list[CheckedAxis]:
    """The axes that have sizes to show. A group that failed vouches for none."""
    passed = group.outcome == Outcome.OK
    return [axis for axis in group.checked if passed and axis.sizes]


def group_label(limit: Limit, report: Report) -> str:
    """Which input sets' programs have the limit; empty if all of them do."""
    labels = [g.label for i, g in enumerate(report.groups) if i in limit.groups]
    return "; ".join(labels) if len(labels) < len(report.groups) else ""


def export_code(report: Report) -> Iterator[tuple[str, str, str]]:
    """The code for the user's own export: a title, a group's label and the source.

    A script includes the set-up and the shapes, so those come only with no script.
    """
    scripted = [group.script is not None for group in report.groups]
    if report.setup and not (scripted and all(scripted)):
        yield "Your own export needs this first", "", report.setup
    for group in report.groups:
        if group.script is not None:
            yield "Export script", group.label, group.script
        elif group.shapes and not group.shapes.is_static:
            yield "dynamic_shapes", group.label, group.shapes.code()


def _upgrade_note(report: Report) -> list[str]:
    """Kept out of ``notes``, or it would be saved and shown by later releases too."""
    lists = [report.culprits, report.passes.culprits]
    lists += [search.culprits for search in report.bisections]
    values: list[tuple[str, str]] = [("kind", c.kind) for cs in lists for c in cs]
    values += [("status", module.status) for module in report.modules.records]
    values += [("effect", limit.effect) for limit in report.limits]
    unknown = {f"{name} `{v:.40}`" for name, v in values if isinstance(v, UnknownValue)}
    if not unknown:
        return []
    named = ", ".join(sorted(unknown)[:10])
    return [
        f"The report has values that this fxwidgets does not know: {named}. "
        "Upgrade it: `pip install --upgrade fxwidgets`"
    ]


def by_fault(culprits: Sequence[Culprit]) -> list[list[Culprit]]:
    """Culprits grouped by fault, since one line is often at fault in every layer."""
    faults: dict[object, list[Culprit]] = {}
    for c in culprits:
        fault = (c.kind, c.module_type, c.file, c.line, c.op, c.pass_name)
        faults.setdefault(fault if c.file else (fault, c.reason), []).append(c)
    return list(faults.values())


def short_label(culprit: Culprit) -> str:
    """What tells a culprit from the others that have the same fault."""
    return culprit.module or culprit.node or culprit.title


def verdict_text(report: Report) -> str:
    """The whole verdict, for a terminal."""
    parts = [*map(_with_others, by_fault(report.culprits))]
    for limit in report.limits:
        label = group_label(limit, report)
        parts.append(f"{label}: {limit}" if label else str(limit))
    parts += remarks(report)
    if report.setup:
        parts.append(f"Your own export needs this first:\n{indent(report.setup, '  ')}")
    parts += [f"Input set {i}: {text}" for i, text in enumerate(report.inputs[:4])]
    if len(report.inputs) > 4:
        parts.append(f"… and {counted(len(report.inputs) - 4, 'more input set')}")
    body = indent("\n".join(parts), "  ")
    return f"{mark(report)} {headline(report)}\n{body}"


def _with_others(culprits: list[Culprit]) -> str:
    first, *others = culprits
    names = ", ".join(map(short_label, others))
    return f"{first}\n  The same in: {names}" if others else str(first)
