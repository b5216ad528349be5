"""Finding all the culprits of a failed export.

An export that carried on past its errors has met most of them already. For the others:
find one, replace it with a stub, and export again, until the rest passes. That takes
about one export for each fault, and shows that there is no other.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from fxwidgets.blame import locating, recovered
from fxwidgets.blame.details import with_details
from fxwidgets.blame.locators.boundary import unregistered_outputs
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.blame.requests import has_custom_axes
from fxwidgets.blame.stubs import Holder
from fxwidgets.checking.export import ExportResult, export
from fxwidgets.checking.request import ExportRequest, ModulePlan
from fxwidgets.compat.capture import unfinished_call
from fxwidgets.diagnostics import root_cause
from fxwidgets.eager.places import place_of_error
from fxwidgets.eager.shape_specs import tensors_of
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.modules import is_within
from fxwidgets.records.report import Outcome


@dataclass
class BlameResult:
    """What the search has found so far.

    Attributes:
        cleared: The modules that exported once the culprits were stubbed.
        is_complete: Whether those and the culprits are all that the model calls.
    """

    culprits: list[Culprit] = field(default_factory=list)
    cleared: set[str] = field(default_factory=set)
    is_complete: bool = False

    @property
    def blamed(self) -> set[str | None]:
        return {culprit.module for culprit in self.culprits}

    @property
    def blames_pipeline(self) -> bool:
        """Whether a pass or the exporter is at fault, which no stub gets past."""
        return any(
            c.module is None or c.pass_name or c.kind == Kind.CHANGED_WEIGHTS
            for c in self.culprits
        )


def find_culprits(
    search: ModuleSearch,
    first: ExportResult,
    blame: BlameResult,
    update: Callable[[], None],
) -> None:
    """Put the culprits of ``first`` in ``blame``, and call ``update`` for each."""
    first = first.with_module_values or first

    def add(findings: Sequence[Finding]) -> bool:
        count = len(blame.culprits)
        found = [with_details(search, finding.culprit) for finding in findings]
        blame.culprits = distinct([*blame.culprits, *found])
        if is_new := len(blame.culprits) > count:
            update()
        return is_new

    if first.failed_set is not None:
        search.essential_sets.add(first.failed_set)
    current: ExportResult | None = first
    while current and current.failed:
        findings = _locate(search, current, first)
        if findings and (mended := findings[0].mended):
            add(findings)
            executed = current.executed or {*search.call_order}
            current = replace(mended, plan=current.plan, executed=executed)
            break
        plan = current.plan.stubbing(finding.stub for finding in findings)
        if is_new := add(findings):
            for further in _further_findings(search, current, plan, findings[0]):
                plan = plan.stubbing(finding.stub for finding in further)
                add(further)
        is_same_export = current.executed is not None and plan == current.plan
        if not is_new or is_same_export or blame.blames_pipeline:
            if current is not first:
                search.note_untested(f"Exporting {plan} fails too", current.error)
            break
        recovery = current.recovery if current is first else None
        rest = recovered.rest_as_recovered(search, recovery, plan) if recovery else None
        current = rest or _export_rest(search, plan)
    passed = current if current and not current.failed else None
    if passed and passed.executed is not None and not _may_hide_a_fault(search, passed):
        blame.cleared = passed.executed
        blame.is_complete = passed.plan.stubs <= blame.blamed
    if first.outcome == Outcome.EXPORT_FAILED and not blame.blames_pipeline:
        add(_hidden_by_harness(search, first, blame))


def find_in_artifact(
    search: ModuleSearch,
    first: ExportResult,
    blame: BlameResult,
    update: Callable[[], None],
) -> None:
    """As ``find_culprits``, for a file, which has no parts to export again."""
    for locator in search.context.target.locators(first.outcome):
        blame.culprits += [finding.culprit for finding in locator(search, first)]
    update()


def _locate(
    search: ModuleSearch, current: ExportResult, first: ExportResult
) -> list[Finding]:
    if current is first and first.pass_culprits:
        return [Finding(found, None) for found in first.pass_culprits]
    if findings := _caught_by_the_model(search, current):
        return findings
    if findings := locating.by_evidence(search, current):
        # A stubbed module's code did not run, so its nodes are the harness's own.
        return [f for f in findings if f.culprit.module not in current.plan.stubs]
    # A new kind of error with no line of the user's may come from the harness itself.
    is_familiar = type(current.error) is type(first.error)
    findings = locating.by_search(search, current)
    findings = [f for f in findings if is_familiar or f.culprit.line is not None]
    return [f for f in findings if not _may_be_a_stubs_fault(search, current, f)]


def _caught_by_the_model(search: ModuleSearch, failed: ExportResult) -> list[Finding]:
    """A caller caught a module's error, and the tracer failed further up for that."""
    path = unfinished_call(root_cause(failed.error)) if failed.error else None
    if path is None or path not in search.modules or path in failed.plan.stubs:
        return []
    alone = search.export(ModulePlan((path,), failed.plan.stubs))
    return locating.by_evidence(search, alone) if alone and alone.failed else []


def _may_be_a_stubs_fault(
    search: ModuleSearch, failed: ExportResult, finding: Finding
) -> bool:
    """Whether the stubs inside the blamed module fail with no code around them.

    The exporter then refuses what a stubbed module holds, or what it returns.
    """
    found, error = finding.culprit, failed.error
    if failed.outcome != Outcome.EXPORT_FAILED or found.module is None or found.op:
        return False
    if error is None or place_of_error(error, search.context.paths):
        return False
    inside = [s for s in sorted(failed.plan.stubs) if is_within(s, found.module)]
    if not inside:
        return False
    holder = Holder([search.modules[stub] for stub in inside])
    control = ExportRequest.static(holder, failed.request.sample)
    control = replace(control, call_context=failed.request.call_context)
    return export(search.context, control).failed


def _further_findings(
    search: ModuleSearch, failed: ExportResult, plan: ModulePlan, found: Finding
) -> Iterable[list[Finding]]:
    """The culprits besides ``found`` that cost less than a round each."""
    if failed.recovery:
        return recovered.later_findings(search, failed.recovery, plan)
    return [locating.in_later_instances(search, plan, found)]


def _hidden_by_harness(
    search: ModuleSearch, first: ExportResult, blame: BlameResult
) -> list[Finding]:
    """What the rounds miss, since a harness has flat outputs, or cannot be used."""
    outputs = unregistered_outputs(search, first)
    others = [] if search.takes_harnesses else locating.without_harness(search, first)
    return outputs + [f for f in others if f.culprit.module not in {"", *blame.blamed}]


def distinct(culprits: Sequence[Culprit]) -> list[Culprit]:
    """One culprit for each place and operator, with the nodes of all that share it."""
    known: dict[object, Culprit] = {}
    for culprit in culprits:
        place = culprit.module, culprit.layer, culprit.file, culprit.line
        key = *place, culprit.op, culprit.pass_name
        earlier = known.setdefault(key, culprit)
        if earlier is not culprit and culprit.node not in (None, earlier.node):
            both = earlier, culprit
            nodes = dict.fromkeys(n for c in both for n in c.nodes or [c.node] if n)
            onnx_nodes = dict.fromkeys(n for c in both for n in c.onnx_nodes)
            known[key] = replace(earlier, nodes=(*nodes,), onnx_nodes=(*onnx_nodes,))
    return [*known.values()]


def _may_hide_a_fault(search: ModuleSearch, passed: ExportResult) -> bool:
    """Whether the export specialised a size that may derive from a dynamic axis."""
    request = search.request
    if not has_custom_axes(request):
        return False
    tensors = zip(tensors_of(request.example_inputs), request.axes, strict=True)
    dynamic_sizes = {tensor.shape[axis] for tensor, axes in tensors for axis in axes}
    for guard in passed.observer.guards:
        specialises = guard.is_direct and guard.condition.specialises
        if specialises and dynamic_sizes & {*guard.sizes.values()}:
            where = guard.place.location
            search.note_untested(f"The rest exports only with a size fixed at {where}")
            return True
    return False


def _export_rest(search: ModuleSearch, plan: ModulePlan) -> ExportResult | None:
    """Export the plan. If a caller cannot run with a stub, stub the caller too."""
    for _ in range(2):
        if result := search.export(plan):
            return result
        wider = plan.stubbing(map(search.caller, plan.stubs))
        if wider == plan:
            break
        plan = wider
    return None
