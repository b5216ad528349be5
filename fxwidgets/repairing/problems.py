"""What there is to fix in a report, and whether a later report refutes a fix."""

from collections.abc import Sequence
from dataclasses import replace

from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit
from fxwidgets.fixes.search import FixStep, fault_of
from fxwidgets.fixes.workspace import Workspace
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.limits import Effect, Limit
from fxwidgets.records.report import Outcome, Report
from fxwidgets.records.source import located
from fxwidgets.reports.repairs import is_frozen_value

_STAGES = [*Outcome]


def by_fault(workspace: Workspace, culprits: Sequence[Culprit]) -> list[list[Culprit]]:
    """The instances of each fault. A module's come before those of its ancestors."""
    faults: dict[object, list[Culprit]] = {}
    for each in culprits:
        faults.setdefault(fault_of(workspace, each), []).append(each)
    return sorted(faults.values(), key=lambda same: -_depth(same[0].module))


def _depth(path: str | None) -> int:
    return path.count(".") + 1 if path else 0


def wrong_limits(report: Report) -> list[Limit]:
    """Those past which the program is silently wrong, with inputs that show it."""
    return [
        n for n in report.limits if n.effect == Effect.WRONG and n.inputs is not None
    ]


def refutation(
    workspace: Workspace,
    steps: Sequence[FixStep],
    after: Report,
    remaining: Sequence[Culprit],
) -> str | None:
    """Why the whole model's export shows that these steps do not work, if it does.

    Args:
        remaining: The culprits of ``after``.
    """
    faults = {fault_of(workspace, each) for step in steps for each in step.culprits}
    places = {
        workspace.line_of(each.file, each.line)[:2]
        for step in steps
        for each in step.culprits
    }
    origins = {
        step.candidate.function.origin for step in steps if step.candidate.function
    }

    def is_theirs(found: Culprit | Limit) -> bool:
        origin = workspace.line_of(found.file, found.line).origin
        return origin in origins and workspace.is_written_by_a_fix(found)

    for found in remaining:
        has_wrong_kernel = found.kind == Kind.CUSTOM_OPERATOR and (
            workspace.line_of(found.file, found.line)[:2] in places
        )
        if fault_of(workspace, found) in faults or is_theirs(found) or has_wrong_kernel:
            return (
                f"In the whole model, {found.title} still {found.reason.rstrip('.')}."
            )
    for limit in (each for each in after.limits if each.effect == Effect.WRONG):
        place = workspace.line_of(limit.file, limit.line)
        if is_theirs(limit) or (place.number and place[:2] in places):
            return f"A probe of the whole model gives wrong results: {limit.text}."
    return None


def harm(before: Report, after: Report) -> str | None:
    """Why ``after`` is worse, if it is, in a way that points to no one fix."""
    if after.outcome == Outcome.OK:
        return None
    is_earlier = _STAGES.index(after.outcome) < _STAGES.index(before.outcome)
    is_unexplained = not after.culprits or all(
        each.kind == Kind.PIPELINE or (each.kind == Kind.OTHER and not each.line)
        for each in after.culprits
    )
    known = {(each.kind, each.module) for each in before.culprits}
    is_new = not any((each.kind, each.module) in known for each in after.culprits)
    if is_earlier or (is_unexplained and is_new):
        return f"The whole model then fails: {first_failure(after)}"
    return None


def first_failure(report: Report) -> str:
    """That of its first group to have one, or else its outcome."""
    failures = (group.failure for group in report.groups if group.failure)
    return next(failures, report.outcome.value)


def frozen_culprits(report: Report) -> list[Culprit]:
    """The values that a tracer froze, where no probe found other ones."""
    return [
        culprit(
            catalogue.TRACED_CONSTANT,
            each.evidence,
            location=located(each.file, each.line, each.excerpt),
            module=each.module,
            module_type=report.modules[each.module].type,
        )
        for each in report.limits
        if is_frozen_value(each)
        and each.module in report.modules
        and each.module is not None
    ]


def decomposition_culprits(report: Report) -> list[Culprit]:
    """A program that cannot be lowered to Core ATen is ``ok``, and of little use."""
    found = []
    for each in report.diagnostics:
        if each.rule == "decomposition-failed" and each.location:
            is_view = catalogue.VIEW_LAYOUT.advice in each.message
            fault = catalogue.VIEW_LAYOUT if is_view else catalogue.FAILS_ALONE
            made = culprit(
                fault.format(failure=each.message),
                "`run_decompositions()` raises at a node of this line.",
                location=each.location,
            )
            path = each.message.partition(" fails in ")[2].partition(":")[0]
            path = path if path in report.modules else ""
            found.append(
                replace(made, module=path, module_type=report.modules[path].type)
            )
    return found
