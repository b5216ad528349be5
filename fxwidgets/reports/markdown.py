"""A report as Markdown for a bug tracker. Text from the user's code is escaped."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.fixes import Fix
from fxwidgets.records.limits import Limit
from fxwidgets.records.modules import measured_columns, measures
from fxwidgets.records.notation import counted, single_backticks
from fxwidgets.records.report import Report
from fxwidgets.records.source import Excerpt, change_notice
from fxwidgets.reports import delegation, repairs
from fxwidgets.reports.noise import noisiest_first
from fxwidgets.reports.ranges import range_text
from fxwidgets.reports.verdict import (
    checked_axes,
    export_code,
    group_label,
    headline,
    mark,
    remarks,
)

MAX_CULPRITS = 10
MAX_LIMITS = 10
MAX_ATTEMPTS = 50
MAX_ROWS = 50
MAX_LAYERS = 10
MAX_INPUT_SETS = 8
MAX_TRACEBACK_LINES = 40
MAX_HEADING = 120

# Markup anywhere, the start of a bare link or a mention, and the start of a list.
_MARKUP = re.compile(
    r"[\\`*_\[\]<>&|~#$@]|:(?=//)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= |$)"
)
_CLAUSE_END = re.compile(r"`[^`]*`|([:.] )")  # Not inside code.
_BACKTICKS = re.compile(r"`+")
_CODE = re.compile(r"`([^`]+)`")


def to_markdown(report: Report) -> str:
    """The verdict, culprits, limits, fixes, inputs, script and versions."""
    blocks = [f"## {mark(report)} {_text(headline(report))}"]
    if notice := repairs.notice(report):
        blocks.append(f"**{notice[0]}** {notice[1]}")
    if titles := repairs.section_titles(report):
        blocks.append(f"## {titles[0]}")
    for culprit in report.culprits[:MAX_CULPRITS]:
        blocks += _culprit(culprit)
    if (rest := len(report.culprits) - MAX_CULPRITS) > 0:
        blocks.append(f"… and {counted(rest, 'more culprit')}.")
    for limit in report.limits[:MAX_LIMITS]:
        blocks += _limit(limit, group_label(limit, report))
    if (rest := len(report.limits) - MAX_LIMITS) > 0:
        blocks.append(f"… and {counted(rest, 'more limit')}.")
    if titles:
        blocks.append(f"## {titles[1]}")
    # No fix is left out, since each diff applies on top of those before it.
    for index, fix in enumerate(report.fixes):
        blocks += _fix(fix, repairs.fix_title(index, report))
    blocks += _attempts(report)
    blocks += map(_prose, remarks(report))
    blocks += _noisiest_layers(report)
    blocks += _left_behind(report)
    blocks += _inputs(report)
    for title, label, code in islice(export_code(report), MAX_INPUT_SETS):
        heading = f"{title}: {label}" if label else title
        blocks += [f"### {_text(heading)}", _fenced(code, "python")]
    if report.versions:
        versions = [*report.versions.items()]
        blocks += ["### Versions", _table(("Package", "Version"), versions)]
    return "\n\n".join(blocks) + "\n"


def _culprit(culprit: Culprit) -> Iterator[str]:
    reason, quoted = _split_reason(culprit.reason)
    yield f"### {_text(culprit.title)} {_prose(reason)}"
    if quoted:
        yield f"> {_prose(quoted)}"
    facts = {
        "Line": culprit.where,
        "Module": culprit.module if culprit.pass_name else None,
        "Operator": culprit.op,
        "Node": ", ".join(culprit.nodes) or culprit.node,
        "Difference": str(culprit.difference) if culprit.difference else None,
    }
    yield from _facts(facts)
    yield from _excerpt(culprit.excerpt, culprit.line)
    if caller := culprit.caller:
        text = caller.text and f": {_code(caller.text)}"
        yield f"Called from {_code(str(caller))}{text}"
    if culprit.quantized:
        yield _prose(range_text(culprit.quantized))
    yield from map(_prose, filter(None, (culprit.advice, culprit.evidence)))
    if script := culprit.reproducer():
        yield "Reproducer:"
        yield _fenced(script, "python")
    if culprit.traceback:
        lines = culprit.traceback.splitlines()
        ellipsis = ["…"] if len(lines) > MAX_TRACEBACK_LINES else []
        yield "<details><summary>Traceback</summary>"
        yield _fenced("\n".join([*ellipsis, *lines[-MAX_TRACEBACK_LINES:]]), "text")
        yield "</details>"


def _split_reason(reason: str) -> tuple[str, str]:
    """What fits a heading, and the rest, which is mostly a quoted error."""
    ends = (m for m in _CLAUSE_END.finditer(reason) if m.group(1))
    if len(reason) <= MAX_HEADING or (end := next(ends, None)) is None:
        return reason, ""
    return reason[: end.start()], reason[end.end() :]


def _limit(limit: Limit, group: str) -> Iterator[str]:
    yield f"### Limit ({_text(limit.label)}): {_prose(limit.text)}"
    yield from _facts({"Line": limit.where, "Module": limit.module, "Group": group})
    yield from _excerpt(limit.excerpt, limit.line)
    if limit.evidence:
        yield _prose(limit.evidence)


def _fix(fix: Fix, title: str) -> Iterator[str]:
    doubt = "" if fix.is_complete else f" ({repairs.INCOMPLETE})"
    yield f"### {title}{doubt}: {_prose(fix.summary)}"
    if removed := [f"- Removes: {_prose(s)}" for s in repairs.removed_faults(fix)]:
        yield "\n".join(removed)
    if fix.diff:
        # A diff may end in a blank line of context, without which it does not apply.
        yield _verbatim(fix.diff.removesuffix("\n"), "diff")
    elif fix.code:
        yield _fenced(fix.code, "python")
    if fix.checked:
        yield _prose(fix.checked)


def _attempts(report: Report) -> Iterator[str]:
    if not report.attempts:
        return
    lines = []
    for subject, attempts in repairs.by_subject(report.attempts[:MAX_ATTEMPTS]):
        lines.append(f"- {_text(subject)}")
        for attempt in attempts:
            result = _text(repairs.result_label(attempt))
            sentences = f"{_prose(attempt.summary)} {_prose(attempt.detail)}".rstrip()
            lines.append(f"  - {result}: {sentences}")
    if (rest := len(report.attempts) - MAX_ATTEMPTS) > 0:
        lines.append(f"- … and {counted(rest, 'more attempt')}")
    state = " open" if repairs.is_unfinished(report) else ""
    yield f"<details{state}><summary>What was tried</summary>"
    yield "\n".join(lines)
    yield "</details>"


def _noisiest_layers(report: Report) -> Iterator[str]:
    layers = noisiest_first(report.modules)[:MAX_LAYERS]
    if not layers:
        return
    titles = measured_columns(report.modules)
    rows = [
        [m.path or "(root)", m.type, *(measures(m).get(title, "") for title in titles)]
        for m in layers
    ]
    yield "### The noisiest layers"
    yield _table(["module", "type", *titles], rows)


def _left_behind(report: Report) -> Iterator[str]:
    for title, rows in delegation.left_behind_tables(report):
        yield f"### {_text(title)}"
        yield _table(delegation.COLUMNS, rows[:MAX_ROWS])
        if (rest := len(rows) - MAX_ROWS) > 0:
            yield f"… and {counted(rest, 'more row')}."


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(map(_text, row))} |" for row in (columns, *rows))
    return "\n".join([head, "|---" * len(columns) + "|", *body])


def _excerpt(excerpt: Excerpt | None, marked: int | None) -> Iterator[str]:
    if excerpt and excerpt.lines:
        yield _fenced(excerpt.numbered(marked), "text")
    if notice := change_notice(excerpt):
        yield _text(notice)


def _facts(facts: Mapping[str, str | None]) -> Iterator[str]:
    if listed := [f"- {name}: {_code(fact)}" for name, fact in facts.items() if fact]:
        yield "\n".join(listed)


def _inputs(report: Report) -> Iterator[str]:
    if not report.inputs:
        return
    shown = enumerate(report.inputs[:MAX_INPUT_SETS])
    lines = [f"- Input set {index}: {_code(text)}" for index, text in shown]
    if (rest := len(report.inputs) - MAX_INPUT_SETS) > 0:
        lines.append(f"- … and {counted(rest, 'more input set')}")
    for group in report.groups[:MAX_INPUT_SETS]:
        which = f" ({_text(group.label)})" if group.label else ""
        lines += [
            f"- Sizes of {_code(axis.name)} that passed{which}: {axis.listed}"
            for axis in checked_axes(group)
        ]
    yield "### Inputs"
    yield "\n".join(lines)


def _prose(text: str) -> str:
    """Text on one line, in which only `code` keeps its meaning."""
    pieces = _CODE.split(single_backticks(_one_line(text)).replace("``", "` `"))
    return "".join(
        _code(piece) if index % 2 else _MARKUP.sub(r"\\\g<0>", piece)
        for index, piece in enumerate(pieces)
    )


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _one_line(text))


def _code(text: str) -> str:
    ticks = "`" * (_longest_run(text) + 1)
    padding = " " if len(ticks) > 1 else ""
    return f"{ticks}{padding}{_one_line(text) or ' '}{padding}{ticks}"


def _fenced(text: str, language: str) -> str:
    return _verbatim(text.rstrip(), language)


def _verbatim(text: str, language: str) -> str:
    fence = "`" * max(3, _longest_run(text) + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def _longest_run(text: str) -> int:
    return max(map(len, _BACKTICKS.findall(text)), default=0)


def _one_line(text: str) -> str:
    return " ".join(text.split())
