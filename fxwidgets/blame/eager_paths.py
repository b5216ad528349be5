"""The path that an eager run takes through the user's code, and the values it reads."""

import dis
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import numpy as np
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from fxwidgets.blame.line_traces import READS, Line, tracing
from fxwidgets.compat.stacks import location
from fxwidgets.eager.observing import Forward, ModulePaths
from fxwidgets.eager.places import Place, place_of_frame
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import tensors_in
from fxwidgets.values.writes import write_targets

MAX_INSTRUCTIONS = 1_000_000

_Instruction = tuple[CodeType, int, int]
"""The code, the offset in it and the line. Both arms of a ternary share a line."""


@dataclass
class EagerPath:
    """What the user's code did on one input set.

    Attributes:
        calls: The instructions of each module's own code, by path and call.
        reached: How many calls had begun when each module first ran each line.
        reads: At each place, the values that were computed from the inputs and then
            turned into Python values.
    """

    calls: dict[tuple[str, int], list[_Instruction]] = field(default_factory=dict)
    reached: dict[tuple[str, Line], int] = field(default_factory=dict)
    reads: dict[Place, list[int]] = field(default_factory=lambda: defaultdict(list))

    def forks(self, other: "EagerPath") -> Iterator[Place]:
        """Where each call first branches in another way than in ``other``."""
        return (place for place, _ in self.forks_and_loops(other))

    def forks_and_loops(self, other: "EagerPath") -> Iterator[tuple[Place, bool]]:
        """The same, each with whether it is a ``for`` loop of another length."""
        for (path, nth), own in self.calls.items():
            pairs = enumerate(zip(own, other.calls.get((path, nth), ()), strict=False))
            if at := next((index for index, (a, b) in pairs if a != b), 0):
                code, offset, line = own[at - 1]
                is_loop = dis.opname[code.co_code[offset]] == "FOR_ITER"
                yield Place((path,), path, location(code.co_filename, line)), is_loop

    def changed_reads(self, other: "EagerPath") -> list[Place]:
        return [p for p, own in self.reads.items() if own != other.reads.get(p, own)]


def follow(runner: ModelRunner, input_set: InputSet) -> EagerPath:
    """Run the model, for as long as it does not raise."""
    path = EagerPath()
    counts: Counter[str] = Counter()
    running: list[tuple[str, list[_Instruction]]] = [("", [])]

    def around(module: str, forward: Forward, arguments: InputSet) -> Any:
        counts[module] += 1
        running.append((module, path.calls.setdefault((module, counts[module]), [])))
        try:
            return forward(*arguments.args, **arguments.kwargs)
        finally:
            running.pop()

    def on_event(frame: FrameType, event: str, _: object) -> None:
        frame.f_trace_opcodes = True
        (module, instructions), code = running[-1], frame.f_code
        if event == "line":
            line = code.co_filename, frame.f_lineno
            path.reached.setdefault((module, line), len(path.calls))
        if event in ("opcode", "line") and len(instructions) < MAX_INSTRUCTIONS:
            instructions.append((code, frame.f_lasti, frame.f_lineno))

    def run(*args: Any, **kwargs: Any) -> None:
        with _ReadLog(runner.paths, (args, kwargs), path.reads), tracing(on_event):
            runner.model(*args, **kwargs)

    with suppress(Exception), runner.observed(around):
        runner.call(run, input_set.copy())
    return path


class _ReadLog(TorchFunctionMode):
    """Follows the inputs' values through the operators, to where Python reads them."""

    def __init__(
        self, paths: ModulePaths, inputs: Any, reads: dict[Place, list[int]]
    ) -> None:
        super().__init__()
        self._paths, self._reads = paths, reads
        self._derived = WeakIdKeyDictionary((t, True) for t in tensors_in(inputs))

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        result = func(*args, **kwargs)
        uses_only_shapes = name.startswith("new_") or name.endswith("_like")
        sources = args[:1] if name in ("to", "type_as", "expand_as") else (args, kwargs)
        if uses_only_shapes or not any(t in self._derived for t in tensors_in(sources)):
            return result
        for tensor in (*tensors_in(result), *write_targets(func, args, kwargs)):
            self._derived[tensor] = True
        if name in READS and (place := place_of_frame(sys._getframe(), self._paths)):
            value = result.tobytes() if isinstance(result, np.ndarray) else repr(result)
            self._reads[place].append(hash(value))
        return result
