"""All the culprits of a failed export.

Find one, replace it with a stand-in, and export again, until the rest passes. That
takes about one export for each fault, and shows that there is no other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from fxwidgets.blame.case import Case, Finding
from fxwidgets.blame.direct import deepest_failing
from fxwidgets.blame.findings import by_evidence, by_search, in_later_instances
from fxwidgets.blame.leads.boundary import definition, unregistered_outputs
from fxwidgets.blame.trials import frees_other_axes
from fxwidgets.blame.watching import call_site
from fxwidgets.checking.export import Attempt
from fxwidgets.checking.request import Scene
from fxwidgets.faults.culprits import with_location
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.report import Outcome
from fxwidgets.tracing.shape_specs import tensors_of
from fxwidgets.tracing.subjects import name_of


@dataclass
class Verdict:
    """What is known so far.

    Attributes:
        cleared: The modules that exported once the culprits had stand-ins.
        is_complete: Whether those and the culprits are all that the model calls.
    """

    culprits: list[Culprit] = field(default_factory=list)
    cleared: set[str] = field(default_factory=set)
    is_complete: bool = False


def inquest(case: Case, first: Attempt, update: Callable[[Verdict], None]) -> Verdict:
    """Find the culprits of ``first``, calling ``update`` whenever more is known."""
    verdict = _rounds(case, first, update)
    hidden: list[Finding] = []
    if first.outcome == Outcome.EXPORT_FAILED and not _is_futile(verdict):
        # The flat outputs of a harness cannot show a fault of the model's own.
        hidden = unregistered_outputs(case, first)
        blamed = {culprit.module for culprit in verdict.culprits}
        others = [] if case.takes_harnesses else deepest_failing(case, first)
        hidden += [f for f in others if f.culprit.module not in {"", *blamed}]
    if _add(case, verdict, hidden):
        update(verdict)
    return verdict


def _rounds(case: Case, first: Attempt, update: Callable[[Verdict], None]) -> Verdict:
    verdict = Verdict()
    current: Attempt | None = first
    if first.failed_set is not None:
        case.key_sets.add(first.failed_set)
    while current and current.failed:
        findings = by_evidence(case, current) or _by_search(case, current, first)
        scene = current.scene.cutting(f.cut for f in findings if f.cut is not None)
        is_new = _add(case, verdict, findings)
        if is_new:
            update(verdict)
            findings = in_later_instances(case, scene, findings[0])
            scene = scene.cutting(f.cut for f in findings if f.cut is not None)
            if _add(case, verdict, findings):
                update(verdict)
        if not is_new or not _can_go_on(current, scene, verdict):
            if current is not first:
                case.note_limit(f"Exporting {scene} fails too", current.error)
            return verdict
        current = _without(case, scene)
    if (
        current
        and current.executed is not None
        and not _may_hide_a_fault(case, current)
    ):
        verdict.cleared = current.executed
        blamed = {culprit.module for culprit in verdict.culprits}
        verdict.is_complete = current.scene.cuts <= blamed
    return verdict


def _by_search(case: Case, current: Attempt, first: Attempt) -> list[Finding]:
    """A search's findings, unless the failure may be one of the harness itself."""
    findings = by_search(case, current)
    is_familiar = type(current.error) is type(first.error)
    return [f for f in findings if is_familiar or f.culprit.line is not None]


def distinct(culprits: Sequence[Culprit]) -> list[Culprit]:
    """One culprit for each place and operator, with the nodes of all that share it."""
    known: dict[object, Culprit] = {}
    for culprit in culprits:
        earlier = known.setdefault(_identity(culprit), culprit)
        if earlier is not culprit and culprit.node not in (None, earlier.node):
            nodes = (
                *(earlier.nodes or [earlier.node]),
                *(culprit.nodes or [culprit.node]),
            )
            known[_identity(culprit)] = replace(
                earlier,
                nodes=tuple(filter(None, dict.fromkeys(nodes))),
                onnx_nodes=tuple(
                    dict.fromkeys((*earlier.onnx_nodes, *culprit.onnx_nodes))
                ),
            )
    return [*known.values()]


def _add(case: Case, verdict: Verdict, findings: Sequence[Finding]) -> bool:
    """Add the findings' culprits, and say whether any was new."""
    culprits = [_completed(case, finding.culprit) for finding in findings]
    count = len(verdict.culprits)
    verdict.culprits = distinct([*verdict.culprits, *culprits])
    return len(verdict.culprits) > count


def _completed(case: Case, culprit: Culprit) -> Culprit:
    if culprit.module is None or culprit.module not in case.modules:
        return culprit
    module = case.modules[culprit.module]
    culprit = replace(culprit, module_type=name_of(module))
    # A stock module that was exported alone had no line of the user's above it.
    if culprit.line is None and culprit.module and definition(module) is None:
        input_sets = case.whole.eager_input_sets.values()
        return with_location(
            culprit, call_site(case.context.specimen, culprit.module, input_sets)
        )
    return culprit


def _identity(culprit: Culprit) -> object:
    return culprit.module, culprit.file, culprit.line, culprit.op, culprit.pass_name


def _can_go_on(current: Attempt, scene: Scene, verdict: Verdict) -> bool:
    """Whether another export could get further than this one."""
    if _is_futile(verdict):
        return False
    return current.executed is None or scene != current.scene


def _is_futile(verdict: Verdict) -> bool:
    """No stand-in gets past a fault of the pipeline."""
    return any(c.module is None or c.pass_name for c in verdict.culprits)


def _may_hide_a_fault(case: Case, passed: Attempt) -> bool:
    """Whether it passed by fixing a size that may follow from a freed one."""
    if not frees_other_axes(case.whole):
        return False
    example = tensors_of(case.whole.input_sets[case.whole.example])
    freed = {
        t.shape[a]
        for t, axes in zip(example, case.whole.axes, strict=True)
        for a in axes
    }
    for guard in passed.witness.guards:
        if (
            guard.is_direct
            and guard.condition.fixes_a_size
            and freed & {*guard.sizes.values()}
        ):
            where = guard.place.location
            case.note_limit(f"The rest exports only with a size fixed at {where}", None)
            return True
    return False


def _without(case: Case, scene: Scene) -> Attempt | None:
    """Export the scene. If a stand-in will not do for its caller, cut that too."""
    for _ in range(2):
        if experiment := case.experiment(scene):
            return experiment
        callers = {case.caller(path) for path in scene.cuts} - {None}
        wider = scene.cutting(path for path in callers if path is not None)
        if wider == scene:
            break
        scene = wider
    return None
