"""What to say about each kind of fault in a module's own code."""

from typing import Any

from fxwidgets.compat.stacks import excerpt
from fxwidgets.diagnostics import traceback_text
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.source import Location

# The reason, worded to follow a module's name, and the advice.
_WORDS = {
    Kind.VALUE_BRANCH: (
        "branches on a tensor's value",
        "An export has no values to decide with. Compute both results and choose with "
        "`torch.where(condition, a, b)`, or use `torch.cond`. Turn an assertion into "
        "`torch._check(condition.item())`.",
    ),
    Kind.VALUE_AS_SIZE: (
        "uses a tensor's value as a size, an index or a count",
        "Keep it a tensor: select with `torch.stack(options).index_select(0, index)`, "
        "or loop a fixed number of times and mask the extra rounds with `torch.where`. "
        "If it is a size, state what you know of it, as in `torch._check(n > 0)`.",
    ),
    Kind.ESCAPE: (
        "takes a tensor's values out of torch, to NumPy or Python",
        "An export sees only torch operators. Write the computation with those, or "
        "wrap it in a `torch.library.custom_op` that has a fake kernel.",
    ),
    Kind.INPUT_CLASS: (
        "takes a class that the exporter cannot open",
        "Pass tensors in tuples, lists, dicts or named tuples. Or register the "
        "class, with `torch.export.register_dataclass` if it is a dataclass.",
    ),
    Kind.OUTPUT_CLASS: (
        "returns a class that the exporter cannot open",
        "Return tensors in tuples, lists, dicts or named tuples. Or register the "
        "class, with `torch.export.register_dataclass` if it is a dataclass.",
    ),
    Kind.SPECIALISED: (
        "fixes the size of a dynamic dimension",
        "Use `x.shape[i]` as it is, with no `len()`, `int()` or `range()` around it "
        "and no loop over the tensor. If the size really is fixed, keep it the same in "
        "every input set.",
    ),
    Kind.SIZE_BRANCH: (
        "branches on a dynamic size",
        "An export keeps only the branch that its example took. Use "
        "`torch.cond(x.shape[i] > n, f, g, (x,))`, or export once for each range of "
        "sizes.",
    ),
    Kind.PYTHON_STATE: (
        "changes Python state between calls, which an export freezes",
        "Keep the state in a buffer (`register_buffer`) and update it in place, or "
        "pass it in and return it. Draw random numbers with torch.",
    ),
    Kind.TRACED_CONSTANT: (
        "turns a tensor into a Python value, which the trace keeps as a constant",
        "Keep it a tensor: drop `.item()`, `.tolist()`, `float()` or `torch.tensor()`.",
    ),
    Kind.LOST_WRITE: (
        "makes a write that the export loses",
        "Compute a new tensor and return it. Do not write through `.data` or a view, "
        "and pass state in and out in place of keeping it.",
    ),
    Kind.NO_FAKE_KERNEL: (
        "calls a custom operator that has no fake kernel",
        "Tell torch the shape of its result with `torch.library.register_fake`, as in "
        "`@torch.library.register_fake(name)` on `lambda x: torch.empty_like(x)`.",
    ),
    Kind.UNTRACEABLE: (
        "uses Python that Dynamo cannot trace",
        "Export with `strict=False`, or move this out of `forward`.",
    ),
    Kind.VIEW_LAYOUT: (
        "takes a view that is impossible once the operators before it are decomposed",
        "Copy the tensor first, with `.clone(memory_format=torch.contiguous_format)`. "
        'For a transformers model, `attn_implementation="eager"` avoids it.',
    ),
    Kind.NO_TRANSLATION: (
        "calls an operator that has no ONNX translation",
        'Write it with other operators, or try `exporter="onnx_dynamo"`, which '
        "translates more.",
    ),
    Kind.ROUNDING: (
        "differs only by rounding, which adds up or which the model amplifies",
        "If errors of this size do no harm, raise `atol` and `rtol`. Otherwise compute "
        "in a wider dtype.",
    ),
    Kind.EAGER_ERROR: (
        "raises",
        "The model fails on these inputs with no export involved. Compare the shapes "
        "that reached this module with those that it expects.",
    ),
    Kind.CRASH: (
        "was running when the process died",
        "Run the model on these inputs in a script of its own, under "
        "`python -X faulthandler`.",
    ),
    Kind.OTHER: (
        "makes the export fail",
        "No known kind of fault fits. Start from the original exception, and from the "
        "reproducer, which exports this module alone.",
    ),
}


def advice_for(kind: Kind) -> str:
    return _WORDS[kind][1]


def culprit(
    kind: Kind,
    module: str | None,
    location: Location | None,
    evidence: str,
    error: BaseException | None = None,
    **fields: Any,
) -> Culprit:
    """A culprit with the usual words for its kind, unless ``fields`` has others."""
    reason, advice = _WORDS[kind]
    fields = {"reason": reason, "advice": advice} | fields
    return Culprit(
        kind=kind,
        module=module,
        file=location.file if location else None,
        line=location.line if location else None,
        excerpt=excerpt(location.file, location.line) if location else None,
        evidence=evidence,
        exception=error,
        traceback=None if error is None else traceback_text(error),
        **fields,
    )
