"""What to write in place of an operator that ExecuTorch lacks or gets wrong."""

import re

from torch.fx import Node

from fxwidgets.compat.fx_nodes import label_of
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import REPORT_IT, USE_OTHER_OPERATORS, Fault
from fxwidgets.records.culprits import Kind

_OPERATOR_KINDS = (
    *(Kind.NO_TRANSLATION, Kind.NO_RUNTIME_KERNEL),
    *(Kind.OPERATOR_CRASH, Kind.WRONG_OPERATOR),
)
_EXPLAINED = (catalogue.WRONG_IN_DELEGATE, catalogue.FAILS_IN_DELEGATE)

# By the operator's name, for those that are missing.
_REWRITES = {
    r"aten\.(arg|m)?sort": "Sort with `x.topk(x.shape[dim], dim, largest=False)`, "
    "which gives the values and the indices. Drop `largest=False` to descend.",
    r"aten\.(median|kthvalue)": "Take the `k`th smallest as "
    "`x.topk(k, dim, largest=False).values.select(dim, -1)`. The median of `n` values "
    "has `k = (n + 1) // 2`.",
    r"aten\.cum(max|min)": "Reduce over each prefix. For the last axis of `x`: "
    "`i = torch.arange(x.shape[-1])`, then "
    "`x[..., None, :].masked_fill(i > i[:, None], -torch.inf).amax(-1)`, or "
    "`torch.inf` and `amin`.",
    r"aten\.(rand\w*|bernoulli|multinomial|normal|uniform)_?": "Draw the numbers "
    "outside the model, and pass them in.",
    r"aten\.(complex|polar|view_as_complex)": "Keep the real and imaginary parts in "
    "two real tensors, and compute with those.",
    r"higher_order\.while_loop": "Loop a fixed number of times, and mask the extra "
    "rounds with `torch.where`.",
    r"transformers\.grouped_mm_fallback|aten\._grouped_mm": "Call "
    '`model.set_experts_implementation("batched_mm")` before exporting.',
}
# And for those that are wrong.
_CORRECTIONS = {
    r"aten\.remainder_?": "Its kernel gives integers the sign of the dividend. Write "
    '`a - b * torch.div(a, b, rounding_mode="floor")`.',
}


def advice(fault: Fault, node: Node | None) -> str | None:
    """Advice on an operator: ``node``'s, or else the one in the fault's details."""
    if fault.kind not in _OPERATOR_KINDS or fault in _EXPLAINED:
        return None
    operator = label_of(node) if node else str(fault.details.get("operator"))
    known = _CORRECTIONS if fault.kind == Kind.WRONG_OPERATOR else _REWRITES
    for pattern, text in known.items():
        if re.fullmatch(pattern, operator) and fault != catalogue.NOT_CORE_WITH_KERNEL:
            return text
    if fault in (catalogue.WRONG_OPERATOR, catalogue.OPERATOR_CRASH):
        return f"{USE_OTHER_OPERATORS} {REPORT_IT}"
    return None
