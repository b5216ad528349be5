"""A report's answer in plain words, the same in every view."""

from collections.abc import Iterable, Iterator
from textwrap import indent

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.limits import CheckedAxis, Limit
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Group, Outcome, Report
from fxwidgets.reports import delegation, repairs
from fxwidgets.reports.encoding import UnknownValue
from fxwidgets.reports.grouping import by_fault, short_label
from fxwidgets.reports.noise import required_sqnr, sqnr_remarks
from fxwidgets.reports.ranges import range_text
from fxwidgets.reports.tolerance import by_tolerance, tolerance_remarks

_HEADLINES = {
    Outcome.OK: "{model} exports with {exporter}",
    Outcome.EXPORT_FAILED: "{model} does not export with {exporter}",
    Outcome.RUN_FAILED: "{model} exports with {exporter}, but the export fails to run",
    Outcome.MISMATCH: "{model} exports with {exporter}, but gives different results",
    Outcome.EAGER_FAILED: "{model} fails in eager mode, before any export",
    Outcome.CRASHED: "The process exploring {model} with {exporter} ended abnormally",
    Outcome.INTERRUPTED: "Exploring {model} with {exporter} was interrupted",
}
_HEADLINES_WITH_FIXES = _HEADLINES | {
    Outcome.EXPORT_FAILED: "{model} still does not export with {exporter}",
    Outcome.CRASHED: "the process exploring {model} with {exporter} ended abnormally",
    Outcome.INTERRUPTED: "exploring {model} with {exporter} was interrupted",
}
_HEADLINES_OF_A_FILE = {
    Outcome.OK: "{exporter} loads",
    Outcome.EXPORT_FAILED: "{exporter} fails to load",
    Outcome.RUN_FAILED: "{exporter} fails to run",
    Outcome.MISMATCH: "{exporter} gives different results from {model}",
    Outcome.EAGER_FAILED: "{model} fails in eager mode, so {exporter} was not run",
    Outcome.CRASHED: "The process checking {exporter} ended abnormally",
    Outcome.INTERRUPTED: "Checking {exporter} against {model} was interrupted",
}
_MARKS = {Outcome.OK: "✓", Outcome.INTERRUPTED: "■"}


def has_reservations(report: Report) -> bool:
    """Whether a limit, or a fix that was not fully checked, qualifies a pass."""
    return bool(report.limits or repairs.incomplete_fixes(report))


def mark(report: Report) -> str:
    if report.outcome == Outcome.OK and has_reservations(report):
        return "!"
    return _MARKS.get(report.outcome, "✕")


def headline(report: Report) -> str:
    """The answer in one sentence."""
    template = (_HEADLINES_OF_A_FILE if report.artifact else _HEADLINES)[report.outcome]
    if report.fixes:
        fixes = repairs.counted_fixes(report.fixes)
        template = f"With {fixes}, {_HEADLINES_WITH_FIXES[report.outcome]}"
    if report.outcome == Outcome.MISMATCH:
        template = _worded_mismatch(template, report)
    text = template.format(
        model=_subject(report),
        exporter=report.exporter_title,
        baseline=_baseline(report),
    )
    if report.outcome != Outcome.OK:
        return text
    if report.compared:
        verb = "matches" if required_sqnr(report) is None else "stays close to"
        text += f" and {verb} {_baseline(report)}"
        text += " on these inputs" if has_reservations(report) else ""
    if report.limits:
        text += f", but has {counted(len(report.limits), 'limit')}"
    elif incomplete := repairs.incomplete_fixes(report):
        verb = "are" if len(incomplete) > 1 else "is"
        text += f", but {repairs.counted_fixes(incomplete)} {verb} {repairs.INCOMPLETE}"
    return text if report.compared else f"{text}; results were not compared"


def _baseline(report: Report) -> str:
    """What results were compared with."""
    if report.settings and report.settings.reference:
        return "its reference"
    return report.model if report.artifact else "eager"


def errors_title(report: Report) -> str:
    has_reference = report.settings and report.settings.reference
    return f"Errors against {'the reference' if has_reference else 'eager'}"


def _subject(report: Report) -> str:
    match report.settings and report.settings.quantizer:
        case None:
            return report.model
        case "int8":
            return f"{report.model} at int8"
    return f"{report.model} (quantised)"


def _worded_mismatch(template: str, report: Report) -> str:
    """Results that are judged by their SQNR are expected to differ."""
    start = template.partition("gives different results")[0]
    has_reference = report.settings and report.settings.reference
    if _is_too_noisy([d for group in report.groups for d in group.differences]):
        is_plain = not (has_reference or report.artifact)
        return start + ("is too noisy" if is_plain else "is too far from {baseline}")
    return f"{start}differs from {{baseline}}" if has_reference else template


def activity(report: Report) -> str:
    """What stands in for the headline until there is an answer."""
    if report.artifact:
        return f"Checking {report.exporter_title} against {report.model}"
    return f"Exploring {_subject(report)} with {report.exporter_title}"


def remarks(report: Report) -> list[str]:
    """The sentences that follow the culprits: what was shown, and what was not."""
    several = len(report.groups) > 1
    sentences = [
        f"{group.label}: {sentence}" if several else sentence
        for group in report.groups
        for sentence in _group_remarks(group, report)
    ]
    sentences += _checked_sizes(report)
    errors = [difference.absolute for difference in by_tolerance(report)]
    if report.outcome == Outcome.OK and report.compared and errors:
        results = counted(len(errors), "result")
        sentences.append(f"{results} compared; the largest error is {max(errors):.2g}.")
    sentences += tolerance_remarks(report)
    if report.rest_exports:
        sentences.append("The rest of the model exports.")
    return [*_upgrade_note(report), *sentences, *report.notes]


def _group_remarks(group: Group, report: Report) -> Iterator[str]:
    is_mismatch = group.outcome == Outcome.MISMATCH
    is_news = not report.culprits or is_mismatch
    is_said_below = is_mismatch and _is_too_noisy(group.differences)
    if group.failure and is_news and not is_said_below:
        yield group.failure
    yield from sqnr_remarks(group)
    if group.delegation:
        yield delegation.delegation_remark(group.delegation)


def _is_too_noisy(differences: Iterable[Difference]) -> bool:
    """Whether some result fails, and all that fail do so by their SQNR."""
    wrong = [d for d in differences if not d.close]
    return bool(wrong) and all(d.sqnr is not None for d in wrong)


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
    if report.artifact:
        return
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
    lists += [fix.culprits for fix in report.fixes]
    lists += [search.culprits for search in report.bisections]
    values: list[tuple[str, str]] = [("kind", c.kind) for cs in lists for c in cs]
    values += [("status", module.status) for module in report.modules.records]
    values += [("effect", limit.effect) for limit in report.limits]
    values += [("result", attempt.result) for attempt in report.attempts]
    unknown = {f"{name} `{v:.40}`" for name, v in values if isinstance(v, UnknownValue)}
    if not unknown:
        return []
    named = ", ".join(sorted(unknown)[:10])
    return [
        f"The report has values that this fxwidgets does not know: {named}. "
        "Upgrade it: `pip install --upgrade fxwidgets`"
    ]


def verdict_text(report: Report) -> str:
    """The whole verdict, for a terminal."""
    notice = repairs.notice(report)
    parts = [" ".join(notice)] if notice else []
    if titles := repairs.section_titles(report):
        parts.append(f"{titles[0]}:")
    parts += map(_with_others, by_fault(report.culprits))
    for limit in report.limits:
        label = group_label(limit, report)
        parts.append(f"{label}: {limit}" if label else str(limit))
    if titles:
        parts.append(f"{titles[1]}:")
    for index, fix in enumerate(report.fixes):
        parts.append(repairs.fix_text(fix, repairs.fix_title(index, report)))
    if report.attempts:
        parts.append(repairs.attempts_text(report))
    parts += remarks(report)
    parts += delegation.left_behind_texts(report)
    if report.setup and not report.artifact:
        parts.append(f"Your own export needs this first:\n{indent(report.setup, '  ')}")
    parts += [f"Input set {i}: {text}" for i, text in enumerate(report.inputs[:4])]
    if len(report.inputs) > 4:
        parts.append(f"… and {counted(len(report.inputs) - 4, 'more input set')}")
    body = indent("\n".join(parts), "  ")
    return f"{mark(report)} {headline(report)}\n{body}"


def _with_others(culprits: list[Culprit]) -> str:
    first, *others = culprits
    names = ", ".join(map(short_label, others))
    lines = [str(first), *([range_text(first.quantized)] if first.quantized else [])]
    return "\n  ".join([*lines, *([f"The same in: {names}"] if others else [])])
