"""Counting the lines of a model's own code that run, to stop a loop that has no end."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from fxwidgets.blame.line_traces import trace_function
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.fixes.changes import FILE_PREFIX


class EndlessError(Exception):
    """The code ran far longer than it does on the recorded inputs."""


class LineCounter:
    """Raises ``EndlessError`` in the code that it traces, after ``most`` lines.

    Attributes:
        codes: That of every function that was called, the model's own or not.
    """

    def __init__(self, most: float = math.inf) -> None:
        self.lines, self.codes, self._most = 0, set[CodeType](), most

    @contextmanager
    def counting(self) -> Iterator[None]:
        with trace_function(self._on_call):
            yield

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        self.codes.add(frame.f_code)
        file = frame.f_code.co_filename
        return (
            self._on_line
            if file.startswith(FILE_PREFIX) or is_user_file(file)
            else None
        )

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        self.lines += 1
        if self.lines > self._most:
            raise EndlessError("a loop does not end")
        return self._on_line
