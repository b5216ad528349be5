"""Describing each call of each module while a model runs."""

import math
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from inspect import Signature
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from fxwidgets.compat.tensors import functions_unobserved, version
from fxwidgets.tracing.observing import Forward
from fxwidgets.values.inputs import (
    InputSet,
    by_name,
    describe,
    dtype_name,
    signature_of,
)
from fxwidgets.values.nested import form_of, has_data, take_apart

MAX_CALLS = 1_000_000
# A cache with every layer's tensors is passed to every layer. Without a limit, the
# descriptions would grow with the square of the depth.
MAX_PARTS_OF_AN_ARGUMENT = 200

_TENSORS = (torch.Tensor, np.ndarray)


class Seen(NamedTuple):
    """What a tensor was like. Calls that saw it unchanged share one."""

    shape: tuple[int, ...]
    dtype: str
    device: str
    min: float | None
    max: float | None
    finite: bool


@dataclass(slots=True, eq=False)
class Visit:
    """One call of a module.

    Attributes:
        nth: How many calls of the same module began before it on this input set.
        outputs: ``None`` if it raised.
    """

    path: str
    input_set: int
    order: int
    nth: int
    caller: "Visit | None"
    inputs: dict[str, Seen] = field(default_factory=dict)
    other_inputs: tuple[tuple[str, str], ...] = ()
    outputs: dict[str, Seen] | None = None
    flops: int | None = None


class Arguments:
    """Names the arguments of calls, looking up each signature once."""

    def __init__(self) -> None:
        self._signatures: dict[object, Signature] = {}

    def named(self, forward: Forward, arguments: InputSet) -> dict[str, Any]:
        if not arguments.args:
            return arguments.kwargs
        key = getattr(forward, "__func__", forward)
        if key not in self._signatures:
            self._signatures[key] = signature_of(forward)
        return by_name(self._signatures[key], arguments)


def named_tensors(path: str, name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The tensors and arrays in an argument or result of the module at ``path``."""
    if isinstance(value, _TENSORS):
        yield name or "output", value
    elif form_of(type(value)) != "leaf":
        parts = take_apart(value, most=MAX_PARTS_OF_AN_ARGUMENT if path else None)
        for label, leaf in parts.named(name):
            if isinstance(leaf, _TENSORS):
                yield "output" + label if label.startswith("[") else label, leaf


class VisitLog:
    """Keeps a description of every call. It holds on to no tensor.

    Attributes:
        visits: In the order in which they began.
        is_full: Whether calls went unrecorded because there were too many.
    """

    def __init__(self, flops: FlopCounterMode | None = None) -> None:
        self.visits: list[Visit] = []
        self.is_full = False
        self._flops = flops
        self._arguments = Arguments()
        self._seen: dict[int, tuple[weakref.ref[torch.Tensor], int, Seen]] = {}
        self.begin(0)

    def begin(self, input_set: int) -> None:
        """The calls from now on are those of this input set."""
        self._input_set = input_set
        self._first = len(self.visits)
        self._counts: Counter[str] = Counter()
        self._running: Visit | None = None
        self._seen.clear()

    def around(self, path: str, forward: Forward, arguments: InputSet) -> Any:
        if len(self.visits) >= MAX_CALLS:
            self.is_full = True
            return forward(*arguments.args, **arguments.kwargs)
        order = len(self.visits) - self._first
        visit = Visit(path, self._input_set, order, self._counts[path], self._running)
        self._counts[path] += 1
        self.visits.append(visit)
        others = []
        for name, value in self._arguments.named(forward, arguments).items():
            tensors = self._described(path, name, value)
            visit.inputs |= tensors
            if not tensors:
                others.append((name, describe(value)))
        visit.other_inputs = tuple(others)
        flops_before = self._flops.get_total_flops() if self._flops else 0
        self._running = visit
        try:
            result = forward(*arguments.args, **arguments.kwargs)
        finally:
            self._running = visit.caller
        if self._flops:
            visit.flops = self._flops.get_total_flops() - flops_before
        visit.outputs = self._described(path, "", result)
        return result

    def _described(self, path: str, name: str, value: Any) -> dict[str, Seen]:
        with functions_unobserved():
            return {k: self._look(v) for k, v in named_tensors(path, name, value)}

    def _look(self, tensor: Any) -> Seen:
        if isinstance(tensor, np.ndarray):
            return _array_seen(tensor)
        now = version(tensor)
        known = self._seen.get(id(tensor))
        if known and known[0]() is tensor and known[1] == now:
            return known[2]
        shape = _shape(tensor)
        seen = Seen(shape, dtype_name(tensor), str(tensor.device), *_range(tensor))
        if now is not None:
            self._seen[id(tensor)] = weakref.ref(tensor), now, seen
        return seen


def _shape(tensor: torch.Tensor) -> tuple[int, ...]:
    if tensor.is_nested:  # The shape that it would have if it were padded.
        rows = [row.shape for row in tensor.unbind()]
        return (len(rows), *map(max, zip(*rows, strict=True)))
    return tuple(size if isinstance(size, int) else -1 for size in tensor.shape)


def _range(tensor: torch.Tensor) -> tuple[float | None, float | None, bool]:
    """The least and greatest finite elements, and whether all are finite."""
    if not has_data(tensor) or not tensor.numel():
        return None, None, True
    try:
        if tensor.is_complex():
            return None, None, bool(tensor.isfinite().all())
        low, high = (end.item() for end in torch.aminmax(tensor.detach()))
        if math.isfinite(low) and math.isfinite(high):
            return low + 0, high + 0, True  # Adding turns a bool into an int.
        return *_range(tensor[tensor.isfinite()])[:2], False
    except RuntimeError:  # Sparse, quantised, float8, or inside vmap.
        return None, None, True


def _array_seen(array: np.ndarray[Any, Any]) -> Seen:
    numbers = array[np.isfinite(array)] if array.dtype.kind in "biuf" else np.empty(0)
    low, high = (
        (numbers.min().item(), numbers.max().item()) if numbers.size else (None, None)
    )
    finite = array.dtype.kind != "f" or numbers.size == array.size
    return Seen(array.shape, dtype_name(array), "numpy", low, high, finite)
