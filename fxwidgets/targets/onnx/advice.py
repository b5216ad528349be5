"""What to change when an operator has no translation or kernel, or a wrong one."""

import math
import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

import torch
from torch.fx import Node

from fxwidgets.compat.fx_graphs import qualified_name
from fxwidgets.compat.fx_nodes import is_aten_like, label_of, node_value
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import REPORT_IT, USE_OTHER_OPERATORS, Fault
from fxwidgets.records.culprits import Kind
from fxwidgets.values.nested import tensors_in

TABLE = "custom_translation_table"


_EXPERTS = (
    'Call `model.set_experts_implementation("batched_mm")` before exporting. It '
    "computes the same with operators that ONNX has."
)
_EXPERT_OPERATORS = ("transformers.grouped_mm_fallback", "aten._grouped_mm")
_JOINING_OPERATOR = re.compile(r"aten\.(\w*stack|cat|concat\w*|atleast_\dd)")
_POOL_PARAMETERS = (
    *("input", "kernel_size", "stride", "padding"),
    *("ceil_mode", "count_include_pad", "divisor_override"),
)


def advice(fault: Fault, node: Node | None, options: Mapping[str, Any]) -> str | None:
    """What to do about a fault, when the model is exported to ONNX with ``options``."""
    if fault in (catalogue.WRONG_EXPORTER_PASS, catalogue.BREAKING_EXPORTER_PASS):
        return (
            "Leave the pass out. For one of the exporter's own, export with "
            f"`optimize=False` (here, in `exporter_kwargs`). {REPORT_IT}"
        )
    if fault.kind == Kind.RUNTIME_OPTIMISER:
        return (
            "Open the session with `SessionOptions.graph_optimization_level` set to "
            "`GraphOptimizationLevel.ORT_DISABLE_ALL`, or compute this step with other "
            f"operators. {REPORT_IT}"
        )
    if node is None or fault in (catalogue.NO_KERNEL_FOR_DTYPE, catalogue.TIE):
        return None
    if fault in (catalogue.LOWERED_FOR_EXAMPLE, catalogue.BROKEN_LOWERING):
        return adaptive_pooling_advice(label_of(node))
    if fault == catalogue.CHANGING_RANK:
        return None
    is_own = node.target in options.get(TABLE, {})
    is_crash = fault.kind == Kind.OPERATOR_CRASH and not is_own
    if is_crash and (known := _idle_squeeze(node) or _mixed_dtypes(node)):
        return known
    if fault in (catalogue.NO_KERNEL, catalogue.TRANSLATION_REFUSED):
        return _for_missing_kernel(node)
    if is_own:
        return (
            f"The translation is your own. Correct the entry for "
            f"`{qualified_name(node.target)}` in `{TABLE}`, or remove it."
        )
    if fault.kind == Kind.NO_TRANSLATION:
        return _for_untranslated(node)
    return _known_limit(node) or f"{_rewrite_or_translate(node)} {REPORT_IT}"


def tracer_advice(fault: Fault, node: Node | None) -> str | None:
    """What to do about an operator, when TorchScript's exporter is at fault."""
    if fault == catalogue.UNSUPPORTED_BY_EXPORTER:
        return adaptive_pooling_advice(str(fault.details["operator"]))
    if node is None or fault.kind != Kind.WRONG_OPERATOR:
        return None
    return _known_limit(node) or f"{USE_OTHER_OPERATORS} {REPORT_IT}"


def lowering_advice(fault: Fault, node: Node | None) -> str:
    """What to do about an operator that decomposition or type promotion gets wrong."""
    if node is None or fault.kind != Kind.OPERATOR_CRASH:
        return (
            "Compute this step with other operators, or give the operator an entry in "
            f"`{TABLE}`, which keeps it from being decomposed. {REPORT_IT}"
        )
    numbers = {type(value) for value in (*node.args, *node.kwargs.values())}
    if {int, float} <= numbers and "clamp" in label_of(node):
        return (
            "Write both bounds as floats: type promotion fails on an int with a float."
        )
    return f"{USE_OTHER_OPERATORS} {REPORT_IT}"


def adaptive_pooling_advice(operator: str) -> str | None:
    """Adaptive pooling in a form that holds for every size, if it is that operator."""
    if "adaptive_avg_pool" in operator:
        pooled = "x @ (inside.to(x.dtype) / inside.sum(1, keepdim=True)).T"
    elif "adaptive_max_pool" in operator:
        pooled = "x[..., None, :].masked_fill(~inside, -torch.inf).amax(-1)"
    else:
        return None
    return (
        "ONNX has no adaptive pooling, and windows of a fixed size stand in for it. "
        "Pool one axis at a time with a mask. For the last axis of `x` and `m` bins: "
        "`n = x.shape[-1]`, `i, b = torch.arange(n), torch.arange(m)[:, None]`, "
        "`inside = ((i + 1) * m > b * n) & (i * m < (b + 1) * n)`, "
        f"`pooled = {pooled}`."
    )


def _idle_squeeze(node: Node) -> str | None:
    if label_of(node) != "aten.squeeze" or len(node.args) < 2:
        return None
    before, after = node_value(node.all_input_nodes[0]), node_value(node)
    if not torch.is_tensor(after) or before.dim() != after.dim():
        return None
    return (
        f"Axis {node.args[1]} does not have size 1 here. Torch then leaves the tensor "
        "as it is, and ONNX's `Squeeze` raises. Remove the `squeeze`."
    )


def _mixed_dtypes(node: Node) -> str | None:
    dtypes = {t.dtype for t in tensors_in([*map(node_value, node.all_input_nodes)])}
    if not _JOINING_OPERATOR.fullmatch(label_of(node)) or len(dtypes) < 2:
        return None
    promoted = reduce(torch.promote_types, dtypes)
    return (
        "Torch promotes the tensors that it joins to one dtype, and the translation "
        f"does not. Cast each of them with `.to({promoted})` first."
    )


def _pool_with_divisor(node: Node) -> str:
    """Sum pooling, as an average over windows that all have the kernel's full size."""
    given: dict[str, Any] = dict(zip(_POOL_PARAMETERS, node.args, strict=False))
    given |= node.kwargs
    rank = int(label_of(node)[-2])

    def per_axis(value: Any) -> tuple[int, ...]:
        values = (value,) if isinstance(value, int) else tuple(value)
        return values * (rank // len(values))

    kernel = per_axis(given["kernel_size"])
    stride = per_axis(given.get("stride") or kernel)
    padding, source = per_axis(given.get("padding", 0)), "x"
    if given.get("ceil_mode"):
        # As far as a last window can overhang: torch starts none in the padding.
        axes = zip(kernel, stride, padding, strict=True)
        overhangs = [min(s - 1, k - p - 1) for k, s, p in axes]
        source = f"F.pad(x, {tuple(n for h in overhangs[::-1] for n in (0, h))})"
    return (
        "The translation ignores `divisor_override`. For an input `x`, "
        f"`F.avg_pool{rank}d({source}, {kernel}, {stride}, {padding}) * "
        f"{math.prod(kernel)} / {given['divisor_override']}` computes the same."
    )


def _for_untranslated(node: Node) -> str:
    if label_of(node) in _EXPERT_OPERATORS:
        return _EXPERTS
    if "sym_sqrt" in label_of(node):
        return "Write `math.sqrt` with plain arithmetic on the size: `n ** 0.5`."
    examples = [node_value(read) for read in node.all_input_nodes]
    if any(tensor.is_complex() for tensor in tensors_in(examples)):
        return (
            "Few operators are translated for complex tensors. Compute on the real and "
            "imaginary parts, which `torch.view_as_real` gives."
        )
    return _rewrite_or_translate(node)


def _for_missing_kernel(node: Node) -> str:
    is_boolean = getattr(node_value(node), "dtype", None) == torch.bool
    if is_boolean and "where" in label_of(node):
        return "Write `torch.where(c, a, b)` on booleans as `(c & a) | (~c & b)`."
    return _rewrite_or_translate(node)


def _rewrite_or_translate(node: Node) -> str:
    if not is_aten_like(node.target):
        return USE_OTHER_OPERATORS
    return (
        "Compute this step with other operators, or translate it yourself: pass "
        f"`{TABLE}={{{qualified_name(node.target)}: function}}` to the export (here, "
        "in `exporter_kwargs`), with a function written in onnxscript."
    )


def _known_limit(node: Node) -> str | None:
    """A workaround for an argument that the built-in translation mishandles."""
    operator = label_of(node)
    arguments = [*node.args, *node.kwargs.values()]
    if "batch_norm" in operator and any(argument is True for argument in arguments):
        return (
            "In training mode torch normalises by the batch's own statistics, and the "
            "translation does not. Call `model.eval()` before exporting."
        )
    if operator == "aten.scatter_reduce" and "mean" in arguments:
        return (
            'ONNX has no `"mean"` reduction. Add the values up with `scatter_add`, '
            "count them with a second `scatter_add` of ones, and divide."
        )
    has_divisor = any(node.args[6:]) or node.kwargs.get("divisor_override")
    if operator.startswith("aten.avg_pool") and has_divisor:
        return _pool_with_divisor(node)
    if operator == "aten.topk" and False in (*node.args[4:], node.kwargs.get("sorted")):
        return "With `sorted=False` any order is right. Pass `sorted=True`."
    has_mask = any(isinstance(argument, Node) for argument in arguments[3:])
    if operator == "aten.scaled_dot_product_attention" and has_mask:
        return (
            "If a row of the mask hides every position, torch returns zeros there and "
            "ONNX does not. Multiply the result by `mask.any(-1, keepdim=True)` for a "
            "boolean mask, or let each position attend to at least one."
        )
    return None
