"""Locating an exception: in the model's code, or at a graph node."""

import dis
import re
from typing import Any

from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.compat import errors, fx_nodes
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.eager.places import Place, place_of_error
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.records.source import Location

_BRANCHING = re.compile(
    r"\b(if|elif|while|assert|and|or|not|bool|any|all)\b|\b(max|min)\("
)


def raised_in_model(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The traceback runs through the model's own code."""
    error = result.error
    place = error and place_of_error(error, search.context.paths)
    if error is None or not place:
        return []
    fault, operator = _classify(error, place.location)
    evidence = "The export's traceback ends here."
    return located(search, result, place, fault, evidence, op=operator)


def raised_at_node(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """Torch names the node that it was running or decomposing."""
    error, program = result.error, result.program
    if error is None:
        return []
    node = errors.failing_node(error)
    if node is None and program:
        node = program.failing_node(error)
    if node is None or node.op != "call_function":
        return []
    path = fx_nodes.node_module(node)
    # An assertion takes the line of the node before it, which did not ask for it.
    if path not in search.modules or fx_nodes.is_runtime_assertion(node):
        return []
    operator = fx_nodes.operator_name(node)
    is_view = errors.is_view_error(error)
    fault = catalogue.VIEW_LAYOUT if is_view else catalogue.NODE_RAISES
    fault = fault.format(operator=operator, error=summary(root_cause(error)))
    evidence = "Torch failed at a node that this line made."
    fields = {"location": fx_nodes.node_location(node), "error": error, "op": operator}
    return [search.finding(fault, evidence, path, stub=path, **fields)]


def located(
    search: ModuleSearch,
    result: ExportResult,
    place: Place,
    fault: Fault,
    evidence: str,
    **fields: Any,
) -> list[Finding]:
    """The findings at a place. If several modules fit, find one that fails alone."""
    called = [path for path in search.call_order if path in place.modules]
    suspects = [p for p in called if not result.executed or p in result.executed]
    if len(suspects) > 1:
        alone = search.first_failing(suspects, result)
        suspects = [alone.plan.roots[0]] if alone else []
    elif place.call is not None or (not suspects and len(place.modules) == 1):
        suspects = [*place.modules]  # A branch of torch.cond may never have run.
    fields |= {"location": place.location, "error": result.error}
    stubs = {path: path if place.call is None else place.call for path in suspects}
    return [search.finding(fault, evidence, p, stub=stubs[p], **fields) for p in stubs]


def _classify(error: BaseException, at: Location | None) -> tuple[Fault, str | None]:
    """The fault that an error's text points to, and its operator if it names one."""
    cause = root_cause(error)
    chain = errors.causes(cause)
    text = "\n".join(f"{type(e).__name__}: {e}" for e in chain[:3])
    # The rest of a message quotes source and offers general hints.
    gist = "\n".join(text.splitlines()[:2]) + "\n" + summary(chain[-1])
    is_unsupported = "UnsupportedOperatorException" in gist
    if is_unsupported or errors.NO_FAKE_IMPLEMENTATION.search(text):
        match = errors.CUSTOM_OPERATOR.search(text)
        name = ".".join(filter(None, match.groups())) if match else None
        operator = f"the operator `{name}`" if name else "a custom operator"
        return catalogue.NO_FAKE_KERNEL.format(operator=operator), name
    if errors.DATA_DEPENDENT_BRANCH.search(gist):
        line = at.text.partition("#")[0] if at else ""
        if "aten." in gist or _is_at_jump(cause) or _BRANCHING.search(line):
            return catalogue.VALUE_BRANCH, None
        is_float = re.search(r"\bzuf\d", gist) is not None
        return catalogue.ESCAPE if is_float else catalogue.VALUE_AS_SIZE, None
    if errors.READS_DATA.search(gist):
        return catalogue.ESCAPE, None
    if errors.DATA_DEPENDENT_NUMBER.search(gist):
        return catalogue.VALUE_AS_SIZE, None
    if errors.is_dynamo_error(cause):
        return catalogue.UNTRACEABLE.format(error=summary(cause)), None
    return catalogue.RAISES_IN_EXPORT.format(error=summary(cause)), None


def _is_at_jump(error: BaseException) -> bool:
    """Whether the error arose in a truth test, judged by bytecode and not source."""
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        if is_user_file(code.co_filename) or code.co_filename == "<string>":
            instruction = dis.opname[code.co_code[entry.tb_lasti]]
            if "JUMP" in instruction or instruction in ("TO_BOOL", "UNARY_NOT"):
                return True
        entry = entry.tb_next
    return False
