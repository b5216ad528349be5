"""What to change when an operator has no translation or kernel, or a wrong one."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Node

from fxwidgets.bisection.backends import REPORT_IT
from fxwidgets.bisection.subject import label_of
from fxwidgets.compat.fx_graphs import qualified_name
from fxwidgets.compat.fx_nodes import is_aten_like, node_value
from fxwidgets.values.nested import tensors_in

TABLE = "custom_translation_table"

WITHOUT_THE_DECOMPOSITION = (
    f"Compute this step with other operators, or give the operator an entry in "
    f"`{TABLE}`, which keeps it from being decomposed. {REPORT_IT}"
)
WITHOUT_THE_PASS = (
    "Leave the pass out. For one of the exporter's own, export with `optimize=False` "
    f"(here, in `exporter_kwargs`). {REPORT_IT}"
)
WITHOUT_RUNTIME_OPTIMISER = (
    "Open the session with `SessionOptions.graph_optimization_level` set to "
    "`GraphOptimizationLevel.ORT_DISABLE_ALL`, or compute this step with other "
    f"operators. {REPORT_IT}"
)

_EXPERTS = (
    'Call `model.set_experts_implementation("batched_mm")` before exporting. It '
    "computes the same with operators that ONNX has."
)
_WITHOUT_TRANSLATION = {
    "transformers.grouped_mm_fallback": _EXPERTS,
    "aten._grouped_mm": _EXPERTS,
}


def for_untranslated(node: Node, options: Mapping[str, Any]) -> str:
    if node.target in options.get(TABLE, {}):
        return _own_translation(node)
    if known := _WITHOUT_TRANSLATION.get(label_of(node)):
        return known
    examples = [node_value(read) for read in node.all_input_nodes]
    if any(tensor.is_complex() for tensor in tensors_in(examples)):
        return (
            "Few operators are translated for complex tensors. Compute on the real and "
            "imaginary parts, which `torch.view_as_real` gives."
        )
    return _rewrite_or_translate(node)


def for_failed_lowering(node: Node) -> str:
    numbers = {type(value) for value in (*node.args, *node.kwargs.values())}
    if {int, float} <= numbers and "clamp" in label_of(node):
        return (
            "Write both bounds as floats: type promotion fails on an int with a float."
        )
    return f"Compute this step with other operators. {REPORT_IT}"


def for_wrong_numbers(node: Node, options: Mapping[str, Any]) -> str:
    if node.target in options.get(TABLE, {}):
        return _own_translation(node)
    known = _known_limit(node)
    return known or f"{_rewrite_or_translate(node)} {REPORT_IT}"


def for_missing_kernel(
    node: Node | None, lacking: str | None, working: str | None
) -> str:
    """Advice for a node that does not load with one dtype, and may with another."""
    if working is not None:
        return (
            f"Cast its `{lacking}` inputs with `.to(torch.{working})`, and the result "
            f"back: onnxruntime has a kernel for `{working}`."
        )
    if (
        node is not None
        and getattr(node_value(node), "dtype", None) == torch.bool
        and "where" in label_of(node)
    ):
        return "Write `torch.where(c, a, b)` on booleans as `(c & a) | (~c & b)`."
    if node is None:
        return "Compute this step with other operators."
    return _rewrite_or_translate(node)


def _own_translation(node: Node) -> str:
    return (
        f"The translation is your own. Correct the entry for "
        f"`{qualified_name(node.target)}` in `{TABLE}`, or remove it."
    )


def _rewrite_or_translate(node: Node) -> str:
    if not is_aten_like(node.target):
        return "Compute this step with other operators."
    return (
        "Compute this step with other operators, or translate it yourself: pass "
        f"`{TABLE}={{{qualified_name(node.target)}: function}}` to the export (here, "
        "in `exporter_kwargs`), with a function written in onnxscript."
    )


def _known_limit(node: Node) -> str | None:
    """The way around an argument that the stock translation is known to mishandle."""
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
    if operator == "aten.scaled_dot_product_attention" and any(
        isinstance(mask, Node) for mask in arguments[3:]
    ):
        return (
            "If a row of the mask hides every position, torch returns zeros there and "
            "ONNX does not. Multiply the result by `mask.any(-1, keepdim=True)` for a "
            "boolean mask, or let each position attend to at least one."
        )
    return None
