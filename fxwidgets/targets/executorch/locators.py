"""ExecuTorch's locators. They import the searches on use, which need its package."""

from collections.abc import Iterator
from dataclasses import replace

from torch.export import ExportedProgram
from torch.fx import Node

from fxwidgets.blame.locators.exceptions import located
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.check import export_and_check_with
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.guards import Guards
from fxwidgets.checking.request import InputSets
from fxwidgets.compat.executorch_seams import is_program_manager
from fxwidgets.compat.fx_nodes import node_location, node_module
from fxwidgets.faults import catalogue
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.executorch.errors import is_executorch_error


def unsupported_operators(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The model was captured, and lowering, loading or running it raised."""
    captured, error = result.observer.captured, result.error
    if captured is None or error is None or not is_executorch_error(error):
        return []
    from fxwidgets.targets.executorch.operators import OperatorSearch

    def find(input_sets: InputSets, context: RunContext) -> list[Culprit]:
        operators = OperatorSearch(captured, input_sets, context)
        return operators.after_error(error, result.program)

    return search.findings_of(result, find)


def faulty_operators(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The node search, for a module that fails alone."""
    if (captured := result.observer.captured) is None:
        return []
    from fxwidgets.targets.executorch.delegates import in_whole_module
    from fxwidgets.targets.executorch.operators import OperatorSearch

    def find(input_sets: InputSets, context: RunContext) -> list[Culprit]:
        return OperatorSearch(captured, input_sets, context).among(None, result.error)

    return search.findings_of(result, find) or in_whole_module(search, result)


def specialised_in_lowering(
    search: ModuleSearch, result: ExportResult
) -> list[Finding]:
    """Lowering added a guard that an input set breaks, and nothing checks those.

    Later passes may also fail on a graph in which only some uses of a size are fixed.
    """
    if not (is_program_manager(_raw(result)) or is_executorch_error(result.error)):
        return []
    guards = Guards(result)
    guard = next(iter(guards.broken_in_lowering(result.failed_set)), None)
    if guard is None:
        return []
    from fxwidgets.compat.executorch_lowering import without_verifier

    condition, target = guard.condition.text(guards.names(guard)), search.context.target
    fault, mended = catalogue.SPECIALISED_IN_LOWERING, None
    evidence = f"Lowering added the guard {condition} here."
    if "compile_config" in target.option_names():
        again = export_and_check_with(
            search.context, result.request, without_verifier(target.options)
        )
        seen = [each.condition.text({}) for each in again.observer.lowering_guards]
        if again.program and guard.condition.text({}) not in seen:
            fault = catalogue.SPECIALISED_BY_VERIFIER
            mended = None if again.failed else again
            evidence += " With the verifier off, it does not"
            evidence += "." if again.failed else ", and the results agree."
    if result.failed_set is None and mended is None:
        return []  # Nothing ties the error to the guard.
    fault = fault.format(operator=guard.operator, condition=condition)
    found = located(search, result, guard.place, fault, evidence, op=guard.operator)
    return [replace(finding, mended=mended) for finding in found]


def unsaved_state(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The program omits the first value of a buffer that it writes to."""
    captured, raw = result.observer.captured, _raw(result)
    if captured is None or not is_program_manager(raw):
        return []
    from fxwidgets.compat.executorch_lowering import saving_buffers

    buffers, target = [*_unsaved_buffers(captured, raw)], search.context.target
    if not buffers:
        return []
    evidence = "The program has no values for it, and starts from zeros here."
    if "config" in target.option_names():
        config = saving_buffers(target.options.get("config"), [n.name for n in buffers])
        saved = export_and_check_with(
            search.context, result.request, {"config": config}
        )
        if saved.failure == result.failure:
            return []
        evidence += " Once it is saved, the results " + (
            "change." if saved.failed else "agree."
        )
    findings = []
    for node in buffers:
        name = captured.graph_signature.inputs_to_buffers[node.name].rpartition(".")[2]
        reader = min(node.users)
        path, at = node_module(reader), node_location(reader)
        fault = catalogue.UNSAVED_BUFFER.format(name=name, pattern=name.lower())
        findings.append(search.finding(fault, evidence, path, stub=path, location=at))
    return findings


def _raw(result: ExportResult) -> object:
    return result.program and result.program.raw


def _unsaved_buffers(captured: ExportedProgram, manager: object) -> Iterator[Node]:
    """The placeholders of those that the Python runtime's zeros do not stand in for."""
    from fxwidgets.compat.executorch_lowering import unsaved_buffers

    paths, values = unsaved_buffers(manager), dict(captured.named_buffers())
    for node in captured.graph.find_nodes(op="placeholder"):
        path = captured.graph_signature.inputs_to_buffers.get(node.name)
        if path in paths and node.users and values[path].any():
            yield node
