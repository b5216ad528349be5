"""Advice on faults of capture, where ONNX or the tracer needs other than the usual."""

from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import USE_OTHER_OPERATORS, WITH_WHERE, Fault

_NO_CLASSES = "Use tensors in tuples, lists, dicts or named tuples."

_FOR_ONNX = {
    catalogue.PYTHON_STATE: "An ONNX model has no state, not even in a buffer. Pass "
    "it in as a tensor and return its new value. Draw random numbers with torch.",
    catalogue.ESCAPE: "An export sees only torch operators. Write the computation "
    "with those.",
    catalogue.NO_FAKE_KERNEL: "Call the torch operators inside it directly. To keep "
    "it, give it a fake kernel with `torch.library.register_fake`, and a translation "
    "in `custom_translation_table`.",
    catalogue.NO_FAKE_ATEN_KERNEL: USE_OTHER_OPERATORS,
}
_FOR_TRACER = {
    catalogue.INPUT_CLASS: _NO_CLASSES,
    catalogue.OUTPUT_CLASS: _NO_CLASSES,
    catalogue.VALUE_BRANCH: f"A trace keeps the example's branch. {WITH_WHERE}",
    catalogue.SIZE_BRANCH: "A trace keeps the example's branch. Export once for each "
    "range of sizes. Or compute both results, and choose by the size as a tensor: "
    "`torch.where(torch.ones(x.shape[i]).sum() > n, a, b)`.",
    catalogue.INT_BRANCH: "A trace keeps the example's branch. Leave the int static, "
    "to get a model for each value.",
}


def for_onnx(fault: Fault) -> str | None:
    return _FOR_ONNX.get(fault)


def for_tracer(fault: Fault) -> str | None:
    if fault.details.get("is_cache"):
        return 'Pass `use_cache=False`, or use `exporter="onnx_dynamo"`.'
    return _FOR_TRACER.get(fault) or for_onnx(fault)
