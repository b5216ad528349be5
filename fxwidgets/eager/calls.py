"""Describing each call of each module while a model runs."""

import math
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from types import MethodType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from fxwidgets.compat.tensors import functions_unobserved, version
from fxwidgets.eager.observing import Forward
from fxwidgets.eager.outlines import outline
from fxwidgets.values.inputs import (
    InputSet,
    by_name,
    describe,
    dtype_name,
    positional_names,
    signature_of,
)
from fxwidgets.values.nested import ATOMS, FlatValue, arrays_by_name, has_data

MAX_CALLS = 1_000_000
# A cache with every layer's tensors is passed to every layer. Without a limit, the
# descriptions would grow with the square of the depth.
MAX_TENSORS_OF_AN_ARGUMENT = 64


class TensorSummary(NamedTuple):
    """A tensor's metadata and range. Calls that saw it unchanged share one."""

    shape: tuple[int, ...]
    dtype: str
    device: str
    min: float | None
    max: float | None
    finite: bool


@dataclass(slots=True, eq=False)
class ObservedCall:
    """One call of a module.

    Attributes:
        nth: How many calls of the same module began before it on this input set.
        outputs: ``None`` if it raised.
        result: The outline of what it returned, if that was kept.
    """

    path: str
    input_set: int
    order: int
    nth: int
    caller: "ObservedCall | None"
    inputs: dict[str, TensorSummary]
    other_inputs: tuple[tuple[str, str], ...] = ()
    outputs: dict[str, TensorSummary] | None = None
    flops: int | None = None
    result: FlatValue | None = None


def named_arguments(forward: Forward, arguments: InputSet) -> dict[str, Any]:
    """Every argument of a call under its name."""
    args, kwargs = arguments
    if not args:
        return kwargs
    function = getattr(forward, "__func__", None)
    if function is None:
        return by_name(signature_of(forward), arguments)
    return dict(zip(_method_names(function, len(args)), args, strict=True)) | kwargs


@lru_cache(maxsize=1024)
def _method_names(function: Forward, count: int) -> list[str]:
    return positional_names(signature_of(MethodType(function, object)), count)


def named_tensors(path: str, name: str, value: Any) -> Iterable[tuple[str, Any]]:
    """The tensors and arrays in an argument or result of the module at ``path``."""
    if isinstance(value, torch.Tensor):
        return ((name or "output", value),)
    most = MAX_TENSORS_OF_AN_ARGUMENT if path else math.inf
    found = arrays_by_name(value, name, most)
    if name:
        return found.items()
    return [(f"output{k}" if k[:1] in "[" else k, v) for k, v in found.items()]


class CallLog:
    """Keeps a description of every call. It keeps no tensor alive.

    Args:
        outlines: Whether to keep the outline of each call's result.

    Attributes:
        module_calls: In the order in which they began.
        is_full: Whether calls went unrecorded because there were too many.
    """

    def __init__(
        self, flops: FlopCounterMode | None = None, *, outlines: bool = False
    ) -> None:
        self.module_calls: list[ObservedCall] = []
        self.is_full = False
        self._flops, self._outlines = flops, outlines
        self._memo: dict[int, tuple[weakref.ref[torch.Tensor], int, TensorSummary]] = {}
        self.begin(0)

    def begin(self, input_set: int) -> None:
        """Attribute the calls that follow to this input set."""
        self._input_set = input_set
        self._first = len(self.module_calls)
        self._counts: dict[str, int] = {}
        self._running: ObservedCall | None = None
        self._memo.clear()

    def around(self, path: str, forward: Forward, arguments: InputSet) -> Any:
        if len(self.module_calls) >= MAX_CALLS:
            self.is_full = True
            return forward(*arguments.args, **arguments.kwargs)
        order = len(self.module_calls) - self._first
        nth = self._counts.get(path, 0)
        self._counts[path] = nth + 1
        call = ObservedCall(path, self._input_set, order, nth, self._running, {})
        self.module_calls.append(call)
        with functions_unobserved():
            self._describe_inputs(call, named_arguments(forward, arguments))
        flops_before = self._flops.get_total_flops() if self._flops else 0
        self._running = call
        try:
            result = forward(*arguments.args, **arguments.kwargs)
        finally:
            self._running = call.caller
        if self._flops:
            call.flops = self._flops.get_total_flops() - flops_before
        with functions_unobserved():
            outputs = named_tensors(path, "", result)
            call.outputs = {label: self._summarise(tensor) for label, tensor in outputs}
            is_small = len(call.outputs) < MAX_TENSORS_OF_AN_ARGUMENT
            if self._outlines and is_small:
                call.result = outline(result)
        return result

    def _describe_inputs(self, call: ObservedCall, arguments: dict[str, Any]) -> None:
        inputs, others = call.inputs, []
        for name, value in arguments.items():
            count = len(inputs)
            if type(value) not in ATOMS:
                for label, tensor in named_tensors(call.path, name, value):
                    inputs[label] = self._summarise(tensor)
            if len(inputs) == count:
                others.append((name, describe(value)))
        call.other_inputs = tuple(others)

    def _summarise(self, tensor: Any) -> TensorSummary:
        if not isinstance(tensor, torch.Tensor):
            return _summarise_array(tensor)
        now = version(tensor)
        known = self._memo.get(id(tensor))
        if known and known[0]() is tensor and known[1] == now:
            return known[2]
        is_real = has_data(tensor)
        limits = _range(tensor) if is_real else (None, None, True)
        device = "cpu" if tensor.is_cpu else str(tensor.device)
        shape = _shape(tensor, is_real)
        summary = TensorSummary(shape, dtype_name(tensor), device, *limits)
        if now is not None:
            self._memo[id(tensor)] = weakref.ref(tensor), now, summary
        return summary


def _shape(tensor: torch.Tensor, is_real: bool) -> tuple[int, ...]:
    if tensor.is_nested:  # The shape that it would have if it were padded.
        rows = [row.shape for row in tensor.unbind()]
        return (len(rows), *map(max, zip(*rows, strict=True)))
    if is_real:
        return tuple(tensor.shape)
    return tuple(size if isinstance(size, int) else -1 for size in tensor.shape)


def _range(tensor: torch.Tensor) -> tuple[float | None, float | None, bool]:
    """The least and greatest finite elements, and whether all are finite."""
    if not tensor.numel():
        return None, None, True
    try:
        if tensor.is_complex():
            return None, None, bool(tensor.isfinite().all())
        ends = torch.aminmax(tensor.detach() if tensor.requires_grad else tensor)
        low, high = ends[0].item(), ends[1].item()
        if math.isfinite(low) and math.isfinite(high):
            return low + 0, high + 0, True  # Adding turns a bool into an int.
        return *_range(tensor[tensor.isfinite()])[:2], False
    except RuntimeError:  # Sparse, quantised, float8, or inside vmap.
        return None, None, True


def _summarise_array(array: np.ndarray[Any, Any]) -> TensorSummary:
    numbers = array[np.isfinite(array)] if array.dtype.kind in "biuf" else np.empty(0)
    low = numbers.min().item() if numbers.size else None
    high = numbers.max().item() if numbers.size else None
    finite = array.dtype.kind != "f" or numbers.size == array.size
    return TensorSummary(array.shape, dtype_name(array), "numpy", low, high, finite)
