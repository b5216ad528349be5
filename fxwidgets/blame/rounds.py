"""All the culprits of a failed export.

Find one, replace it with a stand-in, and export again, until the rest passes. That
takes about one export for each fault, and shows that there is no other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from fxwidgets.blame.direct import deepest_failing
from fxwidgets.blame.line_traces import call_site
from fxwidgets.blame.locating import by_evidence, by_search, in_later_instances
from fxwidgets.blame.locators.boundary import definition, unregistered_outputs
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.blame.requests import frees_other_axes
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import ModulePlan
from fxwidgets.eager.models import name_of
from fxwidgets.eager.shape_specs import tensors_of
from fxwidgets.faults.culprits import with_location
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.report import Outcome


@dataclass
class BlameResult:
    """What is known so far.

    Attributes:
        cleared: The modules that exported once the culprits had stand-ins.
        is_complete: Whether those and the culprits are all that the model calls.
    """

    culprits: list[Culprit] = field(default_factory=list)
    cleared: set[str] = field(default_factory=set)
    is_complete: bool = False


def find_culprits(
    search: ModuleSearch, first: ExportResult, update: Callable[[BlameResult], None]
) -> BlameResult:
    """Find the culprits of ``first``, calling ``update`` whenever more is known."""
    blame = _rounds(search, first, update)
    hidden: list[Finding] = []
    if first.outcome == Outcome.EXPORT_FAILED and not _is_futile(blame):
        # The flat outputs of a harness cannot show a fault of the model's own.
        hidden = unregistered_outputs(search, first)
        blamed = {culprit.module for culprit in blame.culprits}
        others = [] if search.takes_harnesses else deepest_failing(search, first)
        hidden += [f for f in others if f.culprit.module not in {"", *blamed}]
    if _add(search, blame, hidden):
        update(blame)
    return blame


def _rounds(
    search: ModuleSearch, first: ExportResult, update: Callable[[BlameResult], None]
) -> BlameResult:
    blame = BlameResult()
    current: ExportResult | None = first
    if first.failed_set is not None:
        search.key_sets.add(first.failed_set)
    while current and current.failed:
        findings = by_evidence(search, current) or _by_search(search, current, first)
        plan = current.plan.stubbing(f.stub for f in findings if f.stub is not None)
        is_new = _add(search, blame, findings)
        if is_new:
            update(blame)
            findings = in_later_instances(search, plan, findings[0])
            plan = plan.stubbing(f.stub for f in findings if f.stub is not None)
            if _add(search, blame, findings):
                update(blame)
        if not is_new or not _can_go_on(current, plan, blame):
            if current is not first:
                search.note_limit(f"Exporting {plan} fails too", current.error)
            return blame
        current = _without(search, plan)
    if (
        current
        and current.executed is not None
        and not _may_hide_a_fault(search, current)
    ):
        blame.cleared = current.executed
        blamed = {culprit.module for culprit in blame.culprits}
        blame.is_complete = current.plan.stubs <= blamed
    return blame


def _by_search(
    search: ModuleSearch, current: ExportResult, first: ExportResult
) -> list[Finding]:
    """A search's findings, unless the failure may be one of the harness itself."""
    findings = by_search(search, current)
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


def _add(search: ModuleSearch, blame: BlameResult, findings: Sequence[Finding]) -> bool:
    """Add the findings' culprits, and say whether any was new."""
    culprits = [_completed(search, finding.culprit) for finding in findings]
    count = len(blame.culprits)
    blame.culprits = distinct([*blame.culprits, *culprits])
    return len(blame.culprits) > count


def _completed(search: ModuleSearch, culprit: Culprit) -> Culprit:
    if culprit.module is None or culprit.module not in search.modules:
        return culprit
    module = search.modules[culprit.module]
    culprit = replace(culprit, module_type=name_of(module))
    # A stock module that was exported alone had no line of the user's above it.
    if culprit.line is None and culprit.module and definition(module) is None:
        input_sets = search.whole.eager_input_sets.values()
        return with_location(
            culprit, call_site(search.context.runner, culprit.module, input_sets)
        )
    return culprit


def _identity(culprit: Culprit) -> object:
    return culprit.module, culprit.file, culprit.line, culprit.op, culprit.pass_name


def _can_go_on(current: ExportResult, plan: ModulePlan, blame: BlameResult) -> bool:
    """Whether another export could get further than this one."""
    if _is_futile(blame):
        return False
    return current.executed is None or plan != current.plan


def _is_futile(blame: BlameResult) -> bool:
    """No stand-in gets past a fault of the pipeline."""
    return any(c.module is None or c.pass_name for c in blame.culprits)


def _may_hide_a_fault(search: ModuleSearch, passed: ExportResult) -> bool:
    """Whether it passed by fixing a size that may follow from a freed one."""
    if not frees_other_axes(search.whole):
        return False
    example = tensors_of(search.whole.input_sets[search.whole.example])
    freed = {
        t.shape[a]
        for t, axes in zip(example, search.whole.axes, strict=True)
        for a in axes
    }
    for guard in passed.observer.guards:
        if (
            guard.is_direct
            and guard.condition.fixes_a_size
            and freed & {*guard.sizes.values()}
        ):
            where = guard.place.location
            search.note_limit(
                f"The rest exports only with a size fixed at {where}", None
            )
            return True
    return False


def _without(search: ModuleSearch, plan: ModulePlan) -> ExportResult | None:
    """Export the scene. If a stand-in will not do for its caller, cut that too."""
    for _ in range(2):
        if result := search.export(plan):
            return result
        callers = {search.caller(path) for path in plan.stubs} - {None}
        wider = plan.stubbing(path for path in callers if path is not None)
        if wider == plan:
            break
        plan = wider
    return None
