"""An exception that says where it was raised: in the model's code, or at a node."""

import dis
import linecache
import re
import traceback
from typing import Any

import torch

from fxwidgets.blame.case import Case, Experiment, Finding
from fxwidgets.compat.capture import failing_script_node
from fxwidgets.compat.fx_nodes import node_location, node_module, operator_name
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.diagnostics import causes, root_cause, summary
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.records.source import Location
from fxwidgets.tracing.places import Place, place_of_error, place_of_lines

_BRANCHING = re.compile(
    r"\b(if|elif|while|assert|and|or|not|bool|any|all)\b|\b(max|min)\("
)
_DECISION = re.compile(
    r"Could not guard on data-dependent|Data-dependent (branching|assertion|jump)"
    r"|as inputs to control flow|aten\.(equal|allclose|is_nonzero)"
)
_NUMBER = re.compile(
    r"extract specialized integer|data-dependent|unbacked|SymInt|_local_scalar",
    re.IGNORECASE,
)
_ESCAPE = re.compile(
    r"numpy|data pointer|data_ptr|guard_float|__format__|SymFloat", re.I
)
_NO_FAKE = re.compile(
    r"no (fake|abstract) impl|fake impl or Meta kernel", re.IGNORECASE
)
_CUSTOM_OPERATOR = re.compile(r"(?:CustomOpDef\(|\b)(\w+)::(\w+)|(\w+)\.(\w+)\.default")


def raised_in_model(case: Case, experiment: Experiment) -> list[Finding]:
    """The traceback runs through the model's own code."""
    error = experiment.attempt.error
    place = error and place_of_error(error, case.rig.specimen.paths)
    if error is None or not place:
        return []
    fault, operator = _classify(error, place.location)
    evidence = "The export's traceback ends here."
    return located(case, experiment, place, fault, evidence, op=operator)


def raised_at_node(case: Case, experiment: Experiment) -> list[Finding]:
    """Torch names the node that it was running or decomposing."""
    error = experiment.attempt.error
    if error is None:
        return []
    node = failing_node(error) or failing_line_of(experiment.attempt.runnable, error)
    path = node and node_module(node)
    if node is None or node.op != "call_function":
        return []
    # An assertion takes the line of the node before it, which did not ask for it.
    if path not in case.modules or "_assert_scalar" in node.name:
        return []
    operator = operator_name(node)
    fault = catalogue.VIEW_LAYOUT if is_view_error(error) else catalogue.NODE_RAISES
    found = case.culprit(
        fault.format(operator=operator, error=summary(root_cause(error))),
        "Torch failed at a node that this line made.",
        path,
        node_location(node),
        error=error,
        op=operator,
    )
    return [Finding(found, path)]


def raised_at_script_node(case: Case, experiment: Experiment) -> list[Finding]:
    """TorchScript's exporter was translating a node, which knows its lines."""
    error = experiment.attempt.error
    node = error and failing_script_node(error)
    place = node and place_of_lines(node[1], case.rig.specimen.paths)
    if error is None or not node or not place:
        return []
    operator = node[0].replace("::", ".")
    fault = catalogue.UNSUPPORTED_BY_EXPORTER.format(
        operator=operator, backend="ONNX", alternative="onnx_dynamo"
    )
    evidence = "The exporter failed at a node that this line made."
    return located(case, experiment, place, fault, evidence, op=operator)


def failing_node(error: BaseException) -> torch.fx.Node | None:
    """The node that an interpreter was running, in the innermost graph that knows why.

    The name in the message will not do: a retrace reuses names for other nodes.
    """
    nodes = [
        value
        for link in causes(error)
        for frame, _ in traceback.walk_tb(link.__traceback__)
        if frame.f_code.co_name == "run_node"
        for value in frame.f_locals.values()
        if isinstance(value, torch.fx.Node)
    ]
    return next((n for n in reversed(nodes) if node_module(n) is not None), None)


def failing_line_of(module: Any, error: BaseException) -> torch.fx.Node | None:
    """The node behind the line of a graph module's generated code that raised."""
    code = getattr(getattr(module, "forward", None), "__code__", None)
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code is code:
            name = linecache.getline(code.co_filename, line).split()[0].rstrip(":")
            return next((n for n in module.graph.nodes if n.name == name), None)
    return None


def is_view_error(error: BaseException) -> bool:
    return any("Cannot view a tensor with shape" in str(link) for link in causes(error))


def located(
    case: Case,
    experiment: Experiment,
    place: Place,
    fault: Fault,
    evidence: str,
    **fields: Any,
) -> list[Finding]:
    """The finding at a place. If several modules fit it, try which one fails alone."""
    scene, attempt = experiment.scene, experiment.attempt
    ran = experiment.recording and set().union(*experiment.recording.executed.values())
    suspects = [
        p for p in case.call_order if p in place.modules and (not ran or p in ran)
    ]
    if len(suspects) > 1:
        alone = case.first_failing(suspects, scene, attempt.outcome)
        suspects = [alone.scene.tops[0]] if alone else []
    elif place.call is not None or (not suspects and len(place.modules) == 1):
        suspects = [*place.modules]  # A branch of torch.cond may never have run.
    return [
        Finding(
            case.culprit(
                fault, evidence, path, place.location, error=attempt.error, **fields
            ),
            path if place.call is None else place.call,
        )
        for path in suspects
    ]


def _classify(error: BaseException, at: Location | None) -> tuple[Fault, str | None]:
    """The fault that an error's text points to, and its operator if it names one."""
    cause = root_cause(error)
    text = "\n".join(f"{type(e).__name__}: {e}" for e in causes(cause)[:3])
    # The rest of a message quotes source and offers general hints.
    gist = "\n".join(text.splitlines()[:2]) + "\n" + summary(causes(cause)[-1])
    if _NO_FAKE.search(text) or "UnsupportedOperatorException" in gist:
        match = _CUSTOM_OPERATOR.search(text)
        name = ".".join(filter(None, match.groups())) if match else None
        operator = f"the operator `{name}`" if name else "a custom operator"
        return catalogue.NO_FAKE_KERNEL.format(operator=operator), name
    if _DECISION.search(gist):
        line = at.text.partition("#")[0] if at else ""
        if "aten." in gist or _is_at_jump(cause) or _BRANCHING.search(line):
            return catalogue.VALUE_BRANCH, None
        is_float = re.search(r"\bzuf\d", gist) is not None
        return catalogue.ESCAPE if is_float else catalogue.VALUE_AS_SIZE, None
    if _ESCAPE.search(gist):
        return catalogue.ESCAPE, None
    if _NUMBER.search(gist):
        return catalogue.VALUE_AS_SIZE, None
    if type(cause).__module__.startswith("torch._dynamo"):
        return catalogue.UNTRACEABLE.format(error=summary(cause)), None
    return catalogue.RAISES_IN_EXPORT.format(error=summary(cause)), None


def _is_at_jump(error: BaseException) -> bool:
    """Whether Python was testing a condition. This needs no source."""
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        if is_user_file(code.co_filename) or code.co_filename == "<string>":
            instruction = dis.opname[code.co_code[entry.tb_lasti]]
            if "JUMP" in instruction or instruction in ("TO_BOOL", "UNARY_NOT"):
                return True
        entry = entry.tb_next
    return False
