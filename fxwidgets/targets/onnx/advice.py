"""What to change when an operator has no translation or kernel, or a wrong one."""

from collections.abc import Mapping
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
    if fault in (catalogue.NO_KERNEL, catalogue.TRANSLATION_REFUSED):
        return _for_missing_kernel(node)
    if node.target in options.get(TABLE, {}):
        return (
            f"The translation is your own. Correct the entry for "
            f"`{qualified_name(node.target)}` in `{TABLE}`, or remove it."
        )
    if fault.kind == Kind.NO_TRANSLATION:
        return _for_untranslated(node)
    return _known_limit(node) or f"{_rewrite_or_translate(node)} {REPORT_IT}"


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


def _for_untranslated(node: Node) -> str:
    if label_of(node) in _EXPERT_OPERATORS:
        return _EXPERTS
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
    if operator.startswith("aten.avg_pool") and any(arguments[6:]):
        return (
            "The translation ignores `divisor_override`. Leave it out, and multiply "
            "the result by the kernel's size over the divisor."
        )
    has_mask = any(isinstance(argument, Node) for argument in arguments[3:])
    if operator == "aten.scaled_dot_product_attention" and has_mask:
        return (
            "If a row of the mask hides every position, torch returns zeros there and "
            "ONNX does not. Multiply the result by `mask.any(-1, keepdim=True)` for a "
            "boolean mask, or let each position attend to at least one."
        )
    return None
