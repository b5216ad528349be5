"""The options of ONNX's exporters that a repair can try."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from fxwidgets.checking.target import Remedy
from fxwidgets.compat.errors import needed_opset
from fxwidgets.records.culprits import Culprit, Kind

_DYNAMO_OPSETS = 20, 23  # Its default, and the latest that it has translations for.
_TRACER_OPSETS = 20, 20
_OF_OPERATORS = (Kind.NO_TRANSLATION, Kind.OPSET)
_OF_PASSES = (Kind.WRONG_PASS, Kind.FAILED_PASS)


def dynamo_remedies(culprit: Culprit, options: Mapping[str, Any]) -> Iterator[Remedy]:
    if culprit.kind in _OF_PASSES and options.get("optimize", True):
        if (name := culprit.pass_name) and name.isidentifier():
            summary, context = (
                f"Turn off the optimiser's `{name}`",
                f"skipping({name!r})",
            )
            yield Remedy(summary, context=context, helpers=[skipping])
        yield Remedy("Turn off the ONNX optimiser", {"optimize": False})
    yield from _later_opsets(culprit, options, *_DYNAMO_OPSETS)


def tracer_remedies(culprit: Culprit, options: Mapping[str, Any]) -> Iterator[Remedy]:
    if culprit.kind in _OF_PASSES and options.get("do_constant_folding", True):
        yield Remedy("Turn off constant folding", {"do_constant_folding": False})
    yield from _later_opsets(culprit, options, *_TRACER_OPSETS)


def _later_opsets(
    culprit: Culprit, options: Mapping[str, Any], default: int, latest: int
) -> Iterator[Remedy]:
    """The earliest that may do, since a runtime may take no later one."""
    is_builtin = (culprit.op or "").startswith(("aten.", "prims."))
    if culprit.kind not in _OF_OPERATORS or not is_builtin:
        return
    needed = culprit.exception and needed_opset(culprit.exception)
    for opset in dict.fromkeys([needed or default, latest]):
        if opset > (options.get("opset_version") or default):
            yield Remedy(f"Export with opset {opset}", {"opset_version": opset})


@contextlib.contextmanager
def skipping(name: str) -> Iterator[None]:
    """Have the ONNX optimiser leave out the pass of this class."""
    from onnx_ir import passes

    run: Any = passes.PassBase.__call__

    def run_others(self: Any, given: Any) -> Any:
        if type(self).__name__ != name:
            return run(self, given)
        return passes.PassResult(getattr(given, "model", given), modified=False)

    base: Any = passes.PassBase
    try:
        base.__call__ = run_others
        yield
    finally:
        base.__call__ = run
