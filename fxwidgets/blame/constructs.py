"""What a guilty line does in eager mode, which names a fault whatever the error says.

A sparse tensor fails in another way under each exporter and each operator. Running the
line shows that it has one.
"""

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from fxwidgets.blame.line_traces import Line, trace_function
from fxwidgets.compat.features import Feature, applied_function, feature_of
from fxwidgets.compat.modules import MODULE_CALL
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.compat.tensors import functions_unobserved, handles_operators, is_view
from fxwidgets.eager.observing import Forward
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import tensors_in

DECISIVE = (
    catalogue.PACKED_SEQUENCE,
    catalogue.QUANTISED_TENSOR,
    catalogue.SPARSE_TENSOR,
    catalogue.NESTED_TENSOR,
    catalogue.TENSOR_SUBCLASS,
    catalogue.CONVERTS_MODULE,  # It reads each `.grad`, so it goes before the next.
    catalogue.DIFFERENTIATES,
    catalogue.VMAP,
    catalogue.OWN_GENERATOR,
)
"""Those that explain a failure better than the operator that meets them first."""

_LIKELIEST_FIRST = (
    *DECISIVE,
    catalogue.UNTRACKED_ALIAS,
    catalogue.CHECKPOINT,
    catalogue.WRONG_SYMBOLIC,
    catalogue.AUTOGRAD_FUNCTION,
    catalogue.UNREGISTERED_MODULE,
    catalogue.UNREGISTERED_TENSOR,
    catalogue.COMPLEX_TENSOR,
)
# These also hold for the user's code that runs inside them.
_TRANSFORMS = {
    Feature.GRADIENT: catalogue.DIFFERENTIATES,
    Feature.VMAP: catalogue.VMAP,
    Feature.CHECKPOINT: catalogue.CHECKPOINT,
}
_CALLED = {
    **_TRANSFORMS,
    Feature.MODULE_CONVERSION: catalogue.CONVERTS_MODULE,
    Feature.PACKING: catalogue.PACKED_SEQUENCE,
    Feature.QUANTISED_LAYER: catalogue.QUANTISED_TENSOR,
    Feature.COPY: catalogue.UNTRACKED_ALIAS.format(name="copy", instead=".clone()"),
}
DATA_ALIAS = catalogue.UNTRACKED_ALIAS.format(name=".data", instead=".detach()")


class Construct(NamedTuple):
    """A fault that code could be, and the user's line that has it."""

    fault: Fault
    line: Line | None


def constructs_at(
    runner: ModelRunner, input_set: InputSet, path: str, line: Line | None
) -> list[Construct]:
    """Those on a line of a module, or in all its code if ``None``, likeliest first."""
    log = _ConstructLog(runner, path, line)

    def run(*args: Any, **kwargs: Any) -> None:
        with log, trace_function(log.on_call):
            runner.model(*args, **kwargs)

    with suppress(Exception), runner.observed(log.around):
        runner.call(run, input_set.copy())
    return sorted(log.found, key=lambda each: _LIKELIEST_FIRST.index(each.fault))


class _ConstructLog(TorchFunctionMode):
    def __init__(self, runner: ModelRunner, path: str, line: Line | None) -> None:
        super().__init__()
        self.found: list[Construct] = []
        self._paths, self._path, self._line = runner.paths, path, line
        self._parameters = {*map(id, runner.model.parameters())}
        self._call: FrameType | None = None  # Set while the module's own code runs.

    def around(self, path: str, forward: Forward, arguments: InputSet) -> Any:
        outer, self._call = self._call, sys._getframe() if path == self._path else None
        given = *arguments.args, *arguments.kwargs.values()
        is_packed = any(isinstance(value, PackedSequence) for value in given)
        if self._call and is_packed and self._line is None:
            self.found.append(Construct(catalogue.PACKED_SEQUENCE, None))
        try:
            return forward(*arguments.args, **arguments.kwargs)
        finally:
            self._call = outer

    def on_call(self, frame: FrameType, event: str, _: object) -> None:
        if self._call:
            with functions_unobserved():
                self._add(frame, self._of_frame(frame))
                if (function := applied_function(frame)) and frame.f_back:
                    self._add(frame.f_back, _of_function(function))

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if self._call:
            frame, given = sys._getframe(), [*args, *(kwargs or {}).values()]
            features = map(feature_of, self._stack(frame))
            self._add(frame, self._of_operator(func, given))
            self._add(frame, _of_types(tensors_in((given, result))))
            self._add(frame, (_TRANSFORMS[f] for f in features if f in _TRANSFORMS))
        return result

    def _add(self, frame: FrameType, faults: Iterable[Fault]) -> None:
        lines = ((f.f_code.co_filename, f.f_lineno) for f in self._stack(frame))
        innermost = next((line for line in lines if is_user_file(line[0])), None)
        if self._line in (None, innermost):
            self.found += [Construct(fault, innermost) for fault in faults]

    def _stack(self, frame: FrameType) -> Iterator[FrameType]:
        """The frames inside the module's call, innermost first."""
        for each, _ in traceback.walk_stack(frame):
            if each is self._call:
                return
            yield each

    def _of_frame(self, frame: FrameType) -> Iterator[Fault]:
        feature = feature_of(frame)
        if feature in _CALLED:
            yield _CALLED[feature]
        elif frame.f_code.co_name == MODULE_CALL:
            module: nn.Module = frame.f_locals["self"]
            if self._paths.path_of(module) is None and [*module.parameters()]:
                yield catalogue.UNREGISTERED_MODULE.format(name=type(module).__name__)

    def _of_operator(self, func: Any, given: list[Any]) -> Iterator[Fault]:
        attribute = getattr(getattr(func, "__self__", None), "__name__", "")
        if attribute == "data":
            yield DATA_ALIAS
        if attribute == "grad":
            yield catalogue.DIFFERENTIATES
        if any(isinstance(value, torch.Generator) for value in given):
            yield catalogue.OWN_GENERATOR
        for tensor in tensors_in(given):
            is_weight = tensor.requires_grad and tensor.is_leaf and not is_view(tensor)
            if is_weight and id(tensor) not in self._parameters:
                yield catalogue.UNREGISTERED_TENSOR


def _of_function(function: type) -> Iterator[Fault]:
    yield catalogue.AUTOGRAD_FUNCTION.format(name=function.__name__)
    if hasattr(function, "symbolic"):
        yield catalogue.WRONG_SYMBOLIC.format(name=function.__name__)


def _of_types(tensors: list[torch.Tensor]) -> Iterator[Fault]:
    for tensor in tensors:
        if tensor.is_nested:
            yield catalogue.NESTED_TENSOR
        elif tensor.is_quantized:
            yield catalogue.QUANTISED_TENSOR
        elif "sparse" in str(tensor.layout):
            yield catalogue.SPARSE_TENSOR
        elif handles_operators(tensor):
            yield catalogue.TENSOR_SUBCLASS.format(name=type(tensor).__name__)
        elif tensor.is_complex():
            yield catalogue.COMPLEX_TENSOR
