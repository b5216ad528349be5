"""The steps of a repair as the fixes of its report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fxwidgets.fixes.candidates import TextEdit
from fxwidgets.fixes.search import FixStep, fault_of
from fxwidgets.fixes.source.diffs import diffs_in_order, edits_of
from fxwidgets.fixes.workspace import Workspace
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.fixes import Fix
from fxwidgets.records.limits import Effect, Limit
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Outcome, Report
from fxwidgets.repairing.relocating import relocated


def with_fixes(
    workspace: Workspace, report: Report, steps: Sequence[FixStep], unfixed: Report
) -> Report:
    """The report of a round with these steps, in terms of the user's own files."""
    if not steps:
        return report
    groups = _by_function(steps)
    diffs = diffs_in_order([*_edits(group)] for group in groups)
    fixes = [
        _fix(workspace, report, group, diff)
        for group, diff in zip(groups, diffs, strict=True)
    ]
    limits = [*report.limits]
    if report.outcome == Outcome.OK:
        limits += [limit for step in steps for limit in _unchecked(step)]
    # A reproducer is of the model as it is, so one from before any fix is the best.
    known = {(c.module, fault_of(workspace, c)): c.script for c in unfixed.culprits}
    culprits = [
        replace(c, script=known.get((c.module, fault_of(workspace, c)), c.script))
        for c in report.culprits
    ]
    report = relocated(workspace, replace(report, culprits=culprits, limits=limits))
    return replace(report, fixes=fixes)


def _by_function(steps: Sequence[FixStep]) -> list[list[FixStep]]:
    """The rewrites of one function make one fix, so that each diff applies alone."""
    groups: dict[object, list[FixStep]] = {}
    for step in steps:
        function = step.candidate.function
        groups.setdefault(function.origin if function else step.candidate, []).append(
            step
        )
    return [*groups.values()]


def _edits(group: Sequence[FixStep]) -> Iterator[TextEdit]:
    for step in group:
        yield from step.candidate.edits
    if function := group[-1].candidate.function:
        yield from edits_of(function)


def _fix(
    workspace: Workspace, report: Report, group: Sequence[FixStep], diff: str | None
) -> Fix:
    first, *later = dict.fromkeys(step.candidate.summary for step in group)
    parts = [first, *(each[0].lower() + each[1:] for each in later)]
    function = group[0].candidate.function
    where = f", in `{function.origin.name}`" if function else ""
    evidence = [step.evidence for step in group if step.evidence]
    gaps = [gap for each in evidence for gap in each.gaps]
    is_exported = any(each.exported is not None for each in evidence)
    if report.outcome != Outcome.OK and not (is_exported or gaps):
        gaps.append("It could not be checked once exported.")
    sentences = [
        *(evidence[-1].passed[:1] if evidence else ()),
        *(sentence for each in evidence for sentence in each.passed[1:]),
        _whole_model(report),
        *(sentence for step in group for sentence in step.candidate.assumes),
        *gaps,
    ]
    return Fix(
        summary=f"{'; '.join(parts)}{where}.",
        culprits=_culprits(workspace, group),
        diff=diff,
        code=None if diff else group[0].candidate.shown,
        checked=" ".join(dict.fromkeys(sentences)),
        is_complete=not gaps,
    )


def _culprits(workspace: Workspace, group: Sequence[FixStep]) -> list[Culprit]:
    """One for each module and line: a later step may only finish an earlier one."""
    found: dict[object, Culprit] = {}
    for each in (workspace.in_users_files(c) for step in group for c in step.culprits):
        found.setdefault((each.module, each.layer, each.file, each.line), each)
    return [*found.values()]


def _whole_model(report: Report) -> str:
    if report.outcome != Outcome.OK:
        return "The whole model still fails, elsewhere."
    if not report.compared:
        return "The whole model exports, and its results were not compared."
    sets = counted(len(report.inputs), "input set")
    is_probed = report.settings and report.settings.probe
    has_axes = any(axis.sizes for group in report.groups for axis in group.checked)
    probes = ", and was probed at other sizes" if is_probed and has_axes else ""
    return (
        f"The whole model's export agrees with the unpatched model on {sets}{probes}."
    )


def _unchecked(step: FixStep) -> Iterator[Limit]:
    culprit = step.culprits[0]
    for gap in step.evidence.gaps if step.evidence else ():
        yield Limit(
            text=gap.removesuffix("."),
            effect=Effect.UNCHECKED,
            module=culprit.module,
            file=culprit.file,
            line=culprit.line,
            excerpt=culprit.excerpt,
            evidence=f"It concerns this fix: {step.candidate.summary}.",
        )
