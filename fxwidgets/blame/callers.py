"""Finding the line of the user's own code that leads to a line in a library."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType
from typing import Any

from fxwidgets.blame.line_traces import tracing
from fxwidgets.compat.stacks import is_library_file, is_user_file, own_location
from fxwidgets.eager.observing import Forward
from fxwidgets.eager.places import running_lines
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.records.source import Location
from fxwidgets.values.inputs import InputSet


class Callers:
    """The user's line above each line of a library, from one eager run of the model."""

    def __init__(self, runner: ModelRunner, input_sets: Iterable[InputSet]) -> None:
        # By the running module and the library's file, and then by line.
        self._found: dict[tuple[str, str], dict[int, Location | None]]
        self._found = defaultdict(dict)
        self._running = ""
        self._frames: dict[FrameType, Location | None] = {}

        def run(*args: Any, **kwargs: Any) -> None:
            with tracing(self._on_event):
                runner.model(*args, **kwargs)

        with runner.observed(self._around):
            for input_set in input_sets:
                with suppress(Exception):  # What ran before the error still counts.
                    runner.call(run, input_set.copy())

    def of(self, module: str, file: str, line: int) -> Location | None:
        """The first caller of the line in that module, or else in its nearest parent.

        A line that only an export runs has the caller of the closest one that ran.
        """
        while not (lines := self._found.get((module, file))):
            if not module:
                return None
            module = module.rpartition(".")[0]
        return lines[min(lines, key=lambda other: abs(other - line))]

    def _around(self, path: str, forward: Forward, arguments: InputSet) -> Any:
        outer, self._running = self._running, path
        try:
            # A module of torch's own is blamed on the line that calls it.
            frame: FrameType | None = sys._getframe()
            while frame and not is_user_file(frame.f_code.co_filename):
                frame = frame.f_back
            if frame in self._frames:
                self._note(frame)
            return forward(*arguments.args, **arguments.kwargs)
        finally:
            self._running = outer

    def _on_event(self, frame: FrameType, event: str, _: object) -> None:
        file = frame.f_code.co_filename
        if event == "call" and is_user_file(file) and is_library_file(file):
            self._frames[frame] = own_location(running_lines(frame))
        if frame in self._frames:
            self._note(frame)
            if event == "return":
                del self._frames[frame]

    def _note(self, frame: FrameType) -> None:
        lines = self._found[self._running, frame.f_code.co_filename]
        lines.setdefault(frame.f_lineno or 0, self._frames[frame])
