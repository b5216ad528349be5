"""Advice on faults of capture, where ONNX or the tracer needs other than the usual."""

from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault


def for_onnx(fault: Fault) -> str | None:
    return None


def for_tracer(fault: Fault) -> str | None:
    if fault.details.get("is_cache"):
        return 'Pass `use_cache=False`, or use `exporter="onnx_dynamo"`.'
    if fault in (catalogue.INPUT_CLASS, catalogue.OUTPUT_CLASS):
        return "Use tensors in tuples, lists, dicts or named tuples."
    return for_onnx(fault)
