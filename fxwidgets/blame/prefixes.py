"""Finding a module's guilty line by exporting prefixes of its ``forward``.

A trace function stops the call after a given statement, and the tensors in its local
variables become its result. That needs no source, and works for any exporter that runs
``forward`` in Python. The first prefix that fails as the module does ends in the line.
"""

import dis
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from fxwidgets.bisection.methods import first_true
from fxwidgets.blame.line_traces import Line, tracing
from fxwidgets.blame.module_search import ModuleSearch
from fxwidgets.blame.symptoms import shows_same_fault
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import ModulePlan
from fxwidgets.compat.patching import patched
from fxwidgets.compat.stacks import is_user_file, location
from fxwidgets.eager.observing import Forward, ModulePaths
from fxwidgets.eager.places import place_of_frame
from fxwidgets.records.source import Location
from fxwidgets.values.nested import tensors_in

MAX_STEPS = 10_000

_Step = tuple[Line, int]
"""A line, and which of its runs within one call."""

_START: _Step = ("", 0), 0


@dataclass(frozen=True)
class GuiltyLine:
    """The first line with which a module fails as it does in full.

    Attributes:
        forks: Whether the export leaves eager mode's path there.
        earlier: A line before it, from which on the module fails in another way.
    """

    location: Location
    forks: bool = False
    earlier: Location | None = None


def guilty_line(
    search: ModuleSearch, path: str, stubs: frozenset[str]
) -> GuiltyLine | None:
    """The first statement with which the module at ``path`` fails, exported alone."""
    plan, calls = ModulePlan((path,), stubs), _Calls(search.context.paths, path)
    if (recording := search.record(plan)) is None:
        return None
    with calls.installed():
        with search.context.patched(), search.eager.export_flags(), suppress(Exception):
            for input_set in search.request.input_sets.values():
                search.eager.last_output([input_set])
        eager, calls.steps = calls.steps, []
        whole = search.export(plan, recording) if any(eager) else None
    if whole is None or not whole.failed:
        return None
    if whole.program and (fork := _fork(eager, calls.steps)):
        return GuiltyLine(location(*fork), forks=True)
    steps = [_START, *eager[0]]

    @functools.cache
    def failure(index: int) -> ExportResult | None:
        calls.last = line, _ = steps[index]
        until = f"up to {location(*line)}" if index else "with none of its code"
        with calls.installed():
            prefix = search.export(plan, recording, detail=until)
        return prefix if prefix and prefix.failed else None

    def fails_alike(index: int) -> bool:
        return (failed := failure(index)) is not None and shows_same_fault(
            whole, failed
        )

    first = first_true(0, len(steps) - 1, fails_alike)
    if not first:  # It fails with none of its code, so for a weight or an attribute.
        return None
    start = failure(first - 1) and first_true(0, first - 1, lambda i: bool(failure(i)))
    earlier = location(*steps[start][0]) if start else None
    return GuiltyLine(location(*steps[first][0]), earlier=earlier)


def _fork(eager: list[list[_Step]], others: list[list[_Step]]) -> Line | None:
    """The last line before a call leaves every path that eager mode took."""

    def shared(one: list[_Step], other: list[_Step]) -> int:
        pairs = enumerate(zip(one, other, strict=False))
        return next((i for i, (a, b) in pairs if a != b), min(len(one), len(other)))

    for steps in others:
        if steps not in eager and (count := max(shared(steps, e) for e in eager)):
            return steps[count - 1][0]
    return None


class _Stop(BaseException):
    """Ends a call early. The model's own ``except Exception`` does not catch it."""

    def __init__(self, values: dict[str, torch.Tensor]) -> None:
        self.values = values


class _Calls:
    """Follows each call of one module's own code, and can stop it after a step.

    Attributes:
        steps: Those that each call has completed.
        last: The step after which to stop.
    """

    def __init__(self, paths: ModulePaths, path: str) -> None:
        self.steps: list[list[_Step]] = []
        self.last: _Step | None = None
        self._paths, self._path = paths, path

    @contextmanager
    def installed(self) -> Iterator[None]:
        with patched(self._paths.modules[self._path], "forward", self._wrap):
            yield

    def _wrap(self, forward: Forward) -> Forward:
        @functools.wraps(forward)
        def prefix(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                return forward(*args, **kwargs)
            if self.last == _START:
                return [*filter(_is_plain, tensors_in((args, kwargs)))]
            try:
                with tracing(self._follower()):
                    return forward(*args, **kwargs)
            except _Stop as stop:
                return stop.values

        return prefix

    def _follower(self) -> Callable[[FrameType, str, Any], None]:
        steps: list[_Step] = []
        self.steps.append(steps)
        counts: Counter[Line] = Counter()
        running: dict[FrameType, Line | None] = {}  # The module's own frames.

        def on_event(frame: FrameType, event: str, result: Any) -> None:
            if event == "call" and self._is_own(frame):
                running[frame] = None
            if event == "exception" and frame in running:
                running[frame] = None  # Stopping now would hide the exception.
            is_step = event == "return" or (event == "line" and not _leaves_with(frame))
            if frame not in running or not is_step:
                return
            if (line := running.pop(frame)) and len(steps) < MAX_STEPS:
                counts[line] += 1
                steps.append((line, counts[line]))
                if steps[-1] == self.last:
                    raise _Stop(_values([*running, frame], result))
            if event == "line":
                running[frame] = frame.f_code.co_filename, frame.f_lineno

        return on_event

    def _is_own(self, frame: FrameType) -> bool:
        if not is_user_file(frame.f_code.co_filename):
            return False
        place = place_of_frame(frame, self._paths)
        return place is None or place.call in (self._path, None)


def _leaves_with(frame: FrameType) -> bool:
    """Python visits a ``with`` line again at the end of its block."""
    code = frame.f_code
    is_exit = dis.opname[code.co_code[frame.f_lasti]] in ("LOAD_CONST", "SWAP")
    return is_exit and location(code.co_filename, frame.f_lineno).text.startswith(
        "with "
    )


def _values(frames: list[FrameType], result: Any) -> dict[str, torch.Tensor]:
    """The ordinary tensors in the frames' variables, and in what is being returned."""
    variables = {"result": result} | {
        f"{frame.f_code.co_name}.{name}": value
        for frame in frames
        for name, value in frame.f_locals.items()
        if not isinstance(value, torch.nn.Module)
    }
    return {
        f"{name}[{index}]": tensor
        for name, value in variables.items()
        for index, tensor in enumerate(tensors_in(value))
        # A size is a tensor under TorchScript's tracer, but not in eager mode.
        if _is_plain(tensor) and (tensor.dim() or tensor.is_floating_point())
    }


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (
        tensor.is_nested or tensor.is_quantized
    )
