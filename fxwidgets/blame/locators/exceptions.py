"""Locating an exception: in the model's code, or at a graph node."""

import dis
import re
from pathlib import PurePath
from typing import Any

from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.target import Capture
from fxwidgets.compat import errors, fx_nodes
from fxwidgets.compat.features import (
    causal_keyword,
    control_flow_name,
    control_flow_operator,
    is_distribution_check,
)
from fxwidgets.compat.messages import explanation
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.eager.places import Place, place_of_error
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.records.source import Location

_BRANCHING = re.compile(
    r"\b(if|elif|while|assert|and|or|not|bool|any|all)\b|\b(max|min)\(|\bkey="
)
_UNBACKED = re.compile(r"\bu\d+\b")
_READS = re.compile(r"\.(item|tolist)\(")


def raised_in_model(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The traceback runs through the model's own code."""
    error = result.error
    place = error and place_of_error(error, search.context.paths)
    if error is None or not place:
        return []
    fault, operator = _classify(error, place.location, search.context.target.capture)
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
    if name := control_flow_name(operator or ""):
        failure = explanation(root_cause(error))
        fault = catalogue.MISUSED_CONTROL_FLOW.format(name=name, failure=failure)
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


def _classify(
    error: BaseException, at: Location | None, capture: Capture
) -> tuple[Fault, str | None]:
    """The fault that an error points to, and its operator if it names one."""
    cause = root_cause(error)
    chain = errors.causes(cause)
    text = "\n".join(f"{type(e).__name__}: {e}" for e in chain[:3])
    # The rest of a message quotes source and offers general hints.
    last = f"{type(chain[-1]).__name__}: {chain[-1]}".partition("\n")[0]
    gist = "\n".join([*text.splitlines()[:2], last])
    is_unsupported = "UnsupportedOperatorException" in gist
    if is_unsupported or errors.NO_FAKE_IMPLEMENTATION.search(text):
        return _without_fake_kernel(text)
    if errors.is_size_as_key(cause):
        return catalogue.SIZE_AS_KEY, None
    if isinstance(cause, KeyError) and _UNBACKED.search(str(cause)):
        return catalogue.VALUE_AS_SIZE, None
    if fault := _needing_values(cause, gist, at):
        return fault, None
    is_dynamo = errors.is_dynamo_error(cause)
    if (name := control_flow_operator(cause)) and (is_dynamo or capture.freezes_values):
        fault = catalogue.MISUSED_CONTROL_FLOW
        fault = catalogue.TRACED_CONTROL_FLOW if capture.freezes_values else fault
        return fault.format(name=name, failure=explanation(cause)), None
    fault = _untraceable(capture) if is_dynamo else catalogue.RAISES_IN_EXPORT
    return fault.format(error=summary(cause)), None


def _without_fake_kernel(text: str) -> tuple[Fault, str | None]:
    match = errors.CUSTOM_OPERATOR.search(text)
    name = ".".join(filter(None, match.groups())) if match else None
    if name and name.startswith("aten."):
        return catalogue.NO_FAKE_ATEN_KERNEL.format(operator=name), name
    operator = f"the operator `{name}`" if name else "a custom operator"
    return catalogue.NO_FAKE_KERNEL.format(operator=operator), name


def _needing_values(
    cause: BaseException, gist: str, at: Location | None
) -> Fault | None:
    """The fault, if the error is that the export has no values."""
    line = at.text.partition("#")[0] if at else ""
    is_branch = _is_at_jump(cause) or bool(_BRANCHING.search(line))
    if keyword := causal_keyword(cause):
        return catalogue.DETECTS_CAUSAL_MASK.format(keyword=keyword)
    if (condition := errors.undecided_size(cause)) and not _READS.search(line):
        is_test = is_branch and condition.expression.is_Relational
        fault = (
            catalogue.DATA_DEPENDENT_BRANCH
            if is_test
            else catalogue.DATA_DEPENDENT_NUMBER
        )
        return fault.format(
            condition=condition.text(dict.fromkeys(condition.symbols, "size"))
        )
    if errors.DATA_DEPENDENT_BRANCH.search(gist):
        if is_distribution_check(cause):
            return catalogue.VALIDATES_ARGUMENTS
        if "aten." in gist or is_branch:
            return catalogue.VALUE_BRANCH
        is_float = re.search(r"\bzuf\d", gist) is not None
        return catalogue.ESCAPE if is_float else catalogue.VALUE_AS_SIZE
    if errors.READS_DATA.search(gist):
        return catalogue.ESCAPE
    return (
        catalogue.VALUE_AS_SIZE if errors.DATA_DEPENDENT_NUMBER.search(gist) else None
    )


def _untraceable(capture: Capture) -> Fault:
    """The form whose advice names an option that is in force."""
    if capture.recompiles:
        return catalogue.GRAPH_BREAK
    is_strict = capture.symbolic and not capture.runs_forward
    return catalogue.UNTRACEABLE_IF_STRICT if is_strict else catalogue.UNTRACEABLE


def _is_at_jump(error: BaseException) -> bool:
    """Whether the error arose in a truth test of the user's code or of ``torch.nn``."""
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        is_users = is_user_file(code.co_filename) or code.co_filename == "<string>"
        is_models = is_users or "nn" in PurePath(code.co_filename).parts
        instruction = dis.opname[code.co_code[entry.tb_lasti]]
        is_test = "JUMP" in instruction or instruction in ("TO_BOOL", "UNARY_NOT")
        if is_models and is_test:
            return True
        entry = entry.tb_next
    return False
