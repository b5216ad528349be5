"""What torch's exceptions mean: their private classes, their texts and their frames."""

import linecache
import re
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch
from torch._subclasses import fake_tensor

from fxwidgets.compat.fx_nodes import node_module
from fxwidgets.compat.stacks import script_frames
from fxwidgets.compat.symbols import Formula

DATA_DEPENDENT_BRANCH = re.compile(
    r"Could not guard on data-dependent|Data-dependent (branching|assertion|jump)"
    r"|as inputs to control flow|aten\.(equal|allclose|is_nonzero)"
)
DATA_DEPENDENT_NUMBER = re.compile(
    r"extract specialized integer|data-dependent|unbacked|_local_scalar",
    re.I,
)
READS_DATA = re.compile(
    r"numpy|data pointer|data_ptr|guard_float|__format__|SymFloat", re.I
)
NO_FAKE_IMPLEMENTATION = re.compile(
    r"no (fake|abstract) impl|fake impl or Meta kernel", re.I
)
CUSTOM_OPERATOR = re.compile(r"(?:CustomOpDef\(|\b)(\w+)::(\w+)|(\w+)\.(\w+)\.default")


def is_compile_error(error: BaseException) -> bool:
    """Whether ``torch.compile`` failed to compile, as opposed to run."""
    return isinstance(error, torch._dynamo.exc.TorchDynamoException)


def lacks_data(error: BaseException) -> bool:
    """Whether an operator raised because it needs the values of a fake tensor."""
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    return isinstance(
        error,
        fake_tensor.DataDependentOutputException
        | fake_tensor.DynamicOutputShapeException
        | fake_tensor.UnsupportedOperatorException
        | GuardOnDataDependentSymNode,
    )


def undecided_size(error: BaseException) -> Formula | None:
    """What torch could not decide, if it is about a data-dependent tensor's size."""
    for link in causes(error):
        is_size = re.search(r"Size-like symbols: u\d", str(link))
        if is_size and (condition := getattr(link, "cond", None)) is not None:
            return Formula(condition)
    return None


def is_size_as_key(error: BaseException) -> bool:
    """Whether a lookup met a symbolic size, or a tracer's tensor for one."""
    if isinstance(error, KeyError):
        keys = [
            k for each in error.args for k in (each if type(each) is tuple else [each])
        ]
        return any(torch.is_tensor(key) and not key.dim() for key in keys)
    return "unhashable type: non-nested SymInt" in str(error)


def needed_opset(error: BaseException) -> int | None:
    """The opset from which TorchScript's exporter says that it can translate."""
    found = re.search(r"(?:added in|try) (?:opset )?version (\d+)", str(error))
    return int(found[1]) if found else None


def failing_script_node(
    error: BaseException,
) -> tuple[str, list[tuple[str, int]]] | None:
    """The operator that TorchScript's exporter was translating, and its stack."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        node = frame.f_locals.get("node")
        if frame.f_code.co_name == "_run_symbolic_function" and node is not None:
            return node.kind(), script_frames(node.sourceRange())
    return None


def failing_node(error: BaseException) -> torch.fx.Node | None:
    """The innermost node with a module path that an interpreter was running.

    The name in the message is not reliable: a retrace reuses names for other nodes.
    """
    tracebacks = (traceback.walk_tb(link.__traceback__) for link in causes(error))
    return running_node([frame for each in tracebacks for frame, _ in each])


def running_node(frames: Sequence[FrameType]) -> torch.fx.Node | None:
    """As ``failing_node``, for a stack with its outermost frame first."""
    nodes = [
        value
        for frame in frames
        if frame.f_code.co_name == "run_node"
        for value in frame.f_locals.values()
        if isinstance(value, torch.fx.Node)
    ]
    return next((n for n in reversed(nodes) if node_module(n) is not None), None)


def generated_node(module: Any, error: BaseException) -> torch.fx.Node | None:
    """The node behind the line of a graph module's generated code that raised."""
    code = getattr(getattr(module, "forward", None), "__code__", None)
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code is code:
            name = linecache.getline(code.co_filename, line).split()[0].rstrip(":")
            return next((n for n in module.graph.nodes if n.name == name), None)
    return None


def is_view_error(error: BaseException) -> bool:
    return any("Cannot view a tensor with shape" in str(link) for link in causes(error))


def is_dynamo_error(error: BaseException) -> bool:
    return type(error).__module__.startswith("torch._dynamo")


def is_constraint_error(error: BaseException | None) -> bool:
    """Whether an export refused ``dynamic_shapes`` because a guard narrows a range."""
    signs = ("Constraints violated", "conflicts between user-specified ranges")
    return any(sign in str(error) for sign in signs)


def is_guard_failure(error: BaseException | None) -> bool:
    """Whether an exported program refused its inputs' sizes."""
    return bool(re.match(r"Guard failed|Expected input at", str(error)))


def is_recompilation(error: BaseException) -> bool:
    """Whether compiled code needed compiling again, under a stance that forbids it."""
    return "stance is 'fail_on_recompile'" in str(error)


def is_conversion_error(error: BaseException | None) -> bool:
    """Whether ``torch.onnx.export`` failed after it had captured the model."""
    return type(error).__name__ == "ConversionError"


def breaks_assertion(error: BaseException | None, condition: object) -> bool:
    """Whether a program raised it from its runtime assertion of ``condition``."""
    return f"for expression {condition} on node" in str(error)


def causes(error: BaseException) -> list[BaseException]:
    """``error``, then what it was raised from or during, and so on."""
    chain = [error]
    while (link := chain[-1].__cause__ or chain[-1].__context__) and link not in chain:
        chain.append(link)
    return chain
