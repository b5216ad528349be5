"""Recognising a feature of torch from the frames of the code that implements it."""

import re
import traceback
from enum import Enum, auto
from itertools import pairwise
from pathlib import PurePath
from types import FrameType

from fxwidgets.compat.errors import causes

_CONTROL_FLOW = "cond|while_loop|associative_scan|scan|map"


class Feature(Enum):
    CHECKPOINT = auto()
    GRADIENT = auto()
    VMAP = auto()
    PACKING = auto()
    QUANTISED_LAYER = auto()
    COPY = auto()
    MODULE_CONVERSION = auto()


# The pattern is matched against "path:function". The first that matches counts.
_IMPLEMENTED_IN = {
    Feature.CHECKPOINT: r"torch/utils/checkpoint\.py:checkpoint$",
    Feature.GRADIENT: r"torch/(_functorch/eager_transforms\.py:"
    r"|autograd/(functional\.py:|__init__\.py:(grad|backward)$))",
    Feature.VMAP: r"torch/_functorch/vmap\.py:vmap_impl$",
    Feature.PACKING: r"torch/nn/utils/rnn\.py:(un)?(pack_|pad_packed)",
    Feature.QUANTISED_LAYER: r"torch/ao/nn/.*quantized/.*:forward$",
    Feature.COPY: r"torch/_tensor\.py:(__deepcopy__|__reduce_ex__)$",
    Feature.MODULE_CONVERSION: r"torch/nn/modules/module\.py:_apply$",
}


def feature_of(frame: FrameType) -> Feature | None:
    place = _place(frame)
    return next((f for f, at in _IMPLEMENTED_IN.items() if re.search(at, place)), None)


def applied_function(frame: FrameType) -> type | None:
    """The ``autograd.Function`` whose context this call takes.

    Its ``apply`` has no frame from torch 2.14 on.
    """
    code = frame.f_code
    if code.co_name not in ("forward", "setup_context") or not code.co_argcount:
        return None
    context = frame.f_locals[code.co_varnames[0]]
    function: type | None = getattr(type(context), "_forward_cls", None)
    return function


def _place(frame: FrameType) -> str:
    return f"{PurePath(frame.f_code.co_filename).as_posix()}:{frame.f_code.co_name}"


def control_flow_name(operator: str) -> str | None:
    """``cond`` for ``higher_order.cond``; ``None`` if it is not control flow."""
    found = re.fullmatch(rf"higher_order\.({_CONTROL_FLOW})(_impl)?", operator)
    return found[1] if found else None


def control_flow_operator(error: BaseException) -> str | None:
    """The name of the operator, such as ``cond``, whose capture raised ``error``."""
    for link in causes(error):
        files = (f.f_code.co_filename for f, _ in traceback.walk_tb(link.__traceback__))
        text = "\n".join([str(link), *(PurePath(file).as_posix() for file in files)])
        pattern = (
            rf"(?:_higher_order_ops/|Operator: torch\.|call_function )({_CONTROL_FLOW})"
        )
        if found := re.search(rf"{pattern}\b", text):
            return found[1]
    return None


def is_distribution_check(error: BaseException) -> bool:
    """Whether a distribution was validating its arguments or a sample."""
    frames = [f for e in causes(error) for f, _ in traceback.walk_tb(e.__traceback__)]
    checks = r"torch/distributions/distribution\.py:(__init__|_validate_sample)$"
    return any(re.search(checks, _place(frame)) for frame in frames)


def causal_keyword(error: BaseException) -> str | None:
    """The argument that stops a stock transformer reading its mask, if that raised."""
    frames = [f for e in causes(error) for f, _ in traceback.walk_tb(e.__traceback__)]
    for caller, frame in pairwise(frames):
        if frame.f_code.co_name == "_detect_is_causal_mask":
            return "tgt_is_causal" if "tgt_mask" in caller.f_locals else "is_causal"
    return None
