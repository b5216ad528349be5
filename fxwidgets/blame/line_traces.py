"""Tracing an eager run line by line, to find effects that an export misses."""

import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from fxwidgets.compat.stacks import is_user_file, location
from fxwidgets.compat.tensors import functions_unobserved, is_view, version
from fxwidgets.eager.observing import Forward
from fxwidgets.eager.places import Place, place_of_frame
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.records.source import Location
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import attributes_of, flatten, form_of
from fxwidgets.values.randomness import generator_state
from fxwidgets.values.writes import write_targets

MAX_LINES = 100_000

READS = frozenset(
    {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "__array__"}
    | {"__bool__", "__int__", "__float__", "__index__", "__contains__"}
)
_SCALARS = (bool, int, float, str, type(None))
_TORCH_OWN = frozenset(vars(nn.Module()))
_DEPTH, _BREADTH = 4, 64  # How far into an attribute a change is looked for.

Line = tuple[str, int]


@contextmanager
def trace_function(trace: Callable[[FrameType, str, Any], Any]) -> Iterator[None]:
    """``sys.settrace`` for a block, after which a debugger gets its own back."""
    debugger = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(debugger)


@contextmanager
def tracing(on_event: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    """Report each call, line and return in the user's code, and any ``__init__``."""

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        is_users = is_user_file(frame.f_code.co_filename)
        if is_users or frame.f_code.co_name == "__init__":
            with functions_unobserved():
                on_event(frame, event, argument)
        return trace if is_users else None

    with trace_function(trace):
        yield


def first_change(
    runner: ModelRunner, input_sets: Iterable[InputSet], probe: Callable[[], object]
) -> Place | None:
    """The first line of the model after which the result of ``probe()`` changes."""
    return next(iter(changes(runner, input_sets, probe, most=1)), None)


def changes(
    runner: ModelRunner,
    input_sets: Iterable[InputSet],
    probe: Callable[[], object],
    most: int = 32,
) -> list[Place]:
    """The lines of the model after which the result of ``probe()`` changes."""
    found: list[Place] = []
    lines: dict[FrameType, int] = {}
    last: object = None

    def on_event(frame: FrameType, event: str, _: object) -> None:
        nonlocal last
        if len(found) < most and frame in lines and (now := probe()) != last:
            last, place = now, place_of_frame(frame, runner.paths)
            at = location(frame.f_code.co_filename, lines[frame])
            found.extend([Place(place.modules, place.call, at)] if place else [])
        if event == "line":
            lines[frame] = frame.f_lineno

    with runner.fresh():
        last = probe()
        with tracing(on_event):
            for arguments in input_sets:
                runner.call(runner.model, arguments)
    return found


@dataclass
class LineTrace:
    """What one module's own code did on one input set.

    Attributes:
        changes: Lines that changed Python state or drew from Python's generators.
        updates: Lines that wrote to one of the module's tensors.
        reads: Lines that read a tensor into Python, each with the value's ``repr``.
        numbers: Each Python number that a line assigned or gave to torch, in order.
        alias_writes: Lines that used ``.data``, or wrote in place to a view.
        writes: Whether it wrote in place to any tensor.
    """

    lines: list[Line] = field(default_factory=list)
    changes: list[Line] = field(default_factory=list)
    updates: list[Line] = field(default_factory=list)
    reads: list[tuple[Line, str]] = field(default_factory=list)
    numbers: list[tuple[Line, str]] = field(default_factory=list)
    alias_writes: list[Line] = field(default_factory=list)
    writes: bool = False


def trace_module(
    runner: ModelRunner, path: str, input_sets: Iterable[InputSet]
) -> list[LineTrace]:
    """Run the model on each input set in turn, tracing the module at ``path``."""
    tracer = _LineTracer(path, runner.paths.modules[path])

    def run(*args: Any, **kwargs: Any) -> None:
        with tracer, tracing(tracer.on_event):
            runner.model(*args, **kwargs)

    traces = []
    with runner.observed(tracer.around):
        for input_set in input_sets:
            tracer.line_trace = LineTrace()
            runner.call(run, input_set.copy())
            traces.append(tracer.line_trace)
    return traces


def call_site(
    runner: ModelRunner, path: str, input_sets: Iterable[InputSet]
) -> Location | None:
    """The line of the user's code that calls a module, if it is always the same."""
    sites = set()

    def around(called: str, forward: Forward, arguments: InputSet) -> Any:
        if called == path:
            place = place_of_frame(sys._getframe(), runner.paths)
            sites.add(place.location if place else None)
        return forward(*arguments.args, **arguments.kwargs)

    with runner.observed(around):
        for input_set in input_sets:
            runner.run(input_set)
    return sites.pop() if len(sites) == 1 else None


def python_state(module: nn.Module) -> object:
    """A fingerprint of the module's instance and class attributes, except buffers."""
    own = {k: v for k, v in vars(module).items() if k not in _TORCH_OWN}
    shared = {k: v for k, v in vars(type(module)).items() if not k.startswith("__")}
    return [_fingerprint(value, _DEPTH) for value in (*own.values(), *shared.values())]


class _LineTracer(TorchFunctionMode):
    def __init__(self, path: str, module: nn.Module) -> None:
        super().__init__()
        self.line_trace = LineTrace()
        self._path, self._module = path, module
        self._running: str | None = None
        self._line: Line | None = None
        self._last: dict[FrameType, tuple[Line, object, object]] = {}

    def around(self, path: str, forward: Forward, arguments: InputSet) -> Any:
        caller, line, self._running = self._running, self._line, path
        try:
            return forward(*arguments.args, **arguments.kwargs)
        finally:
            self._running, self._line = caller, line

    def on_event(self, frame: FrameType, event: str, _: object) -> None:
        line_trace = self.line_trace
        if self._running != self._path or len(line_trace.lines) >= MAX_LINES:
            return
        state, tensors = self._state(frame), self._tensors()
        if frame in self._last:
            line, old_state, old_tensors = self._last.pop(frame)
            line_trace.changes += [line] * (state != old_state)
            line_trace.updates += [line] * (tensors != old_tensors)
            self._note_numbers(line, frame.f_locals.values())
        if event == "line":
            self._line = frame.f_code.co_filename, frame.f_lineno
            line_trace.lines.append(self._line)
            self._last[frame] = self._line, state, tensors
        elif event == "return" and frame.f_back in self._last:
            self._line = self._last[frame.f_back][0]

    def _note_numbers(self, line: Line, values: Iterable[object]) -> None:
        numbers = [value for value in values if type(value) in (int, float)]
        self.line_trace.numbers.append((line, repr(numbers)))

    def _state(self, frame: FrameType) -> object:
        code = frame.f_code
        outer = [frame.f_globals.get(name) for name in code.co_names]
        outer += [frame.f_locals.get(name) for name in code.co_freevars]
        generators = random.getstate(), repr(np.random.get_state(legacy=False))
        variables = [_fingerprint(value, 2) for value in outer]
        return python_state(self._module), variables, generators

    def _tensors(self) -> object:
        module = self._module
        own = *module.buffers(recurse=False), *module.parameters(recurse=False)
        return [_fingerprint(tensor, 0) for tensor in own]

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if self._running == self._path and self._line:
            name = getattr(func, "__name__", "")
            attribute = getattr(getattr(func, "__self__", None), "__name__", "")
            if name in READS:
                value = result.tobytes() if isinstance(result, np.ndarray) else result
                self.line_trace.reads.append((self._line, repr(value)[:1000]))
            self._note_numbers(self._line, flatten((args, kwargs)).leaves)
            written = [*write_targets(func, args, kwargs or {})]
            self.line_trace.writes |= bool(written) or name == "__set__"
            if attribute == "data" or any(map(is_view, written)):
                self.line_trace.alias_writes.append(self._line)
        return result


def _fingerprint(value: Any, depth: int) -> object:
    if isinstance(value, _SCALARS):
        return repr(value)
    if isinstance(value, torch.Tensor):
        return id(value), version(value)
    if isinstance(value, np.ndarray):
        return value.flat[:_BREADTH].tobytes()
    if (state := generator_state(value)) is not None:
        return repr(state)
    form = form_of(type(value))
    if not depth or form == "leaf":
        return repr(value) if isinstance(value, Iterator) else id(value)
    items = attributes_of(value) if form == "object" else value
    parts = islice(items.values() if isinstance(items, dict) else items, _BREADTH)
    return len(items), [_fingerprint(part, depth - 1) for part in parts]
