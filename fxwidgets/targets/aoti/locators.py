"""Locating the faults of a package, the searches that need no compile first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fxwidgets.blame.module_search import Finding, Locator, ModuleSearch
from fxwidgets.checking.check import check, export_and_check
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.programs import GraphProgram
from fxwidgets.checking.request import ExportRequest, InputSets
from fxwidgets.compat.aoti import is_build_error
from fxwidgets.eager.graphs import NodeError, bind_program
from fxwidgets.eager.shape_specs import tensor_names, tensors_of
from fxwidgets.faults import catalogue
from fxwidgets.limits.resizing import with_tensors
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.report import Outcome
from fxwidgets.targets.aoti.operators import PackageSearch
from fxwidgets.targets.aoti.passes import with_wrong_pass
from fxwidgets.targets.aoti.program import AotiProgram
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.storages import axis_order, in_axis_order


def other_strides(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The package is right once the inputs are laid out in memory as the example is."""
    request, index = result.request, result.failed_set
    if not isinstance(result.program, AotiProgram) or index is None:
        return []
    module, example = request.module, tensors_of(request.sample)

    def like_the_example(given: InputSet) -> InputSet:
        orders = [*map(axis_order, example)]
        return with_tensors(module, given, lambda i, _, t: in_axis_order(t, orders[i]))

    given = request.input_sets[index]
    tensors = tensors_of(given), tensors_of(like_the_example(given))
    named = zip(tensor_names(module, given), *tensors, strict=True)
    names = [name for name, old, new in named if old.stride() != new.stride()]
    if not names:
        return []
    input_sets = {i: like_the_example(each) for i, each in request.input_sets.items()}
    again = ExportResult(replace(request, input_sets=input_sets), result.observer)
    again.program = result.program
    check(search.context, again)
    if again.failed:
        return []
    fault = catalogue.OTHER_STRIDES.format(name=names[0], input_set=index)
    evidence = "The same package agrees once the inputs have the example's layout."
    return [search.finding(fault, evidence)]


def dynamic_int(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """Inductor hands the graph ``None`` for every input that is not a tensor."""
    request = result.request
    if not request.integers:
        return []
    only = {request.example: request.example_inputs}
    static = ExportRequest.dynamic(request.module, only, request.axes)
    if export_and_check(search.context, static).failed:
        return []
    evidence = "With its ints static, the example is lowered and agrees."
    return [search.finding(catalogue.DROPPED_INT, evidence, error=result.error)]


def wrong_operators(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    if not isinstance(result.program, AotiProgram):
        return []
    return _search_captured(search, result, PackageSearch.wrong)


def wrong_fusions(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    return _search_captured(search, result, PackageSearch.wrong_anywhere)


def crashing_operators(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The C++ compiler fails, or the package raises."""
    error, is_package = result.error, isinstance(result.program, AotiProgram)
    if error is None or not (is_package or is_build_error(error)):
        return []
    return _search_captured(search, result, lambda nodes: nodes.crashing(error))


def lowered_operators(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The node search, which is cheap while nothing is compiled."""
    findings = search.search_nodes(result)
    found = [finding.culprit for finding in findings]
    if {each.kind for each in found} != {Kind.WRONG_OPERATOR}:
        return findings
    if len({each.op for each in found}) == 1:  # Several may be of several passes.
        found = with_wrong_pass(search.context, result, found)
    return [Finding(each, each.module) for each in found]


def _search_captured(
    search: ModuleSearch,
    result: ExportResult,
    find: Callable[[PackageSearch], list[Culprit]],
) -> list[Finding]:
    """Search the captured program, if that is right, on the input set that failed."""
    request, captured = result.request, result.observer.captured
    if captured is None:
        return []
    before = ExportResult(request, result.observer, program=GraphProgram(captured))
    check(search.context, before)
    if before.failed:
        return []
    index = request.example if result.failed_set is None else result.failed_set
    bound = bind_program(captured, {index: request.input_sets[index]})

    def run(_: InputSets, context: RunContext) -> list[Culprit]:
        try:
            return find(PackageSearch(bound, context))
        except NodeError:
            return []

    return search.findings_of(result, run)


LOCATORS: Mapping[Outcome, Sequence[Locator]] = {
    Outcome.EXPORT_FAILED: (crashing_operators,),
    Outcome.RUN_FAILED: (other_strides, crashing_operators),
    Outcome.MISMATCH: (other_strides, wrong_operators),
}
