"""The fault that one of ExecuTorch's errors describes."""

import re
import traceback
from pathlib import PurePath

from fxwidgets.compat.errors import causes
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault

_NOT_CORE = re.compile(r"Operator torch\._ops\.(\S+) is not in Core ATen")
_NO_KERNEL = re.compile(r"kernel '(\S+)' not found")
_NO_OUT_VARIANT = re.compile(r"Missing out variants|Unsupported control flow operator")
_REFUSED_DTYPES = re.compile(r"mismatched dtypes.*? with args: (\{.*?\})", re.DOTALL)
_UNHANDLED_DTYPE = re.compile(r"Unhandled dtype (\w+)")
_INSTRUCTION = re.compile(r"failed at instruction (?:\d+:)?(\d+)")


def is_executorch_error(error: BaseException | None) -> bool:
    """Whether it, or an error that led to it, passed through ExecuTorch's code."""
    stacks = (
        (traceback.walk_tb(e.__traceback__) for e in causes(error)) if error else ()
    )
    files = (frame.f_code.co_filename for stack in stacks for frame, _ in stack)
    return any(
        PurePath(file).match("executorch/exir/*/*")
        or PurePath(file).name == "executorch_runtime.py"
        for file in files
    )


def failing_instruction(error: BaseException) -> int | None:
    found = _INSTRUCTION.search(str(error))
    return int(found[1]) if found else None


def operator_fault(error: BaseException, operator: str) -> Fault:
    """For an error on ``operator`` alone, which may have been lowered to others."""
    from fxwidgets.compat.executorch_lowering import has_kernel

    text, uses = str(root_cause(error)), f"uses `{operator}`"
    if found := _NOT_CORE.search(text):
        is_runnable, lowered = has_kernel(found[1]), found[1].rpartition(".")[0]
        fault = catalogue.NOT_CORE_WITH_KERNEL if is_runnable else catalogue.NOT_CORE
        fault = fault.format(overload=found[1])
        uses += f" and so `{lowered}`" * (lowered != operator.rstrip("_"))
    elif found := _NO_KERNEL.search(text):
        fault = catalogue.NO_KERNEL.format(kernel=found[1])
    elif _NO_OUT_VARIANT.search(text):
        fault = catalogue.NO_OUT_VARIANT
    elif found := _REFUSED_DTYPES.search(text):
        dtypes = dict.fromkeys(re.findall(r"torch\.(\w+)", found[1]))
        fault = catalogue.REFUSED_DTYPES.format(dtypes=" and ".join(dtypes))
    elif found := _UNHANDLED_DTYPE.search(text):
        fault = catalogue.REFUSED_DTYPES.format(dtypes=found[1])
    else:
        fault = catalogue.OPERATOR_CRASH.format(error=summary(root_cause(error)))
    return fault.format(uses=uses, operator=operator, backend="ExecuTorch")
