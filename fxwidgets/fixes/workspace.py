"""What a repair has read and compiled, and the user's line behind each line."""

import linecache
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar

from torch import nn

from fxwidgets.compat.code_objects import line_range
from fxwidgets.compat.stacks import excerpt, location
from fxwidgets.fixes.candidates import Candidate, NoSourceError
from fxwidgets.fixes.changes import Changes
from fxwidgets.fixes.source.functions import Function, Origin, file_text, read_function
from fxwidgets.fixes.source.routes import routes_to
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.limits import Limit
from fxwidgets.records.source import Location

MAX_COPIES = 256

_Located = TypeVar("_Located", Culprit, Limit)


class Line(NamedTuple):
    """A line that ran, in terms of the user's files.

    Attributes:
        origin: The rewritten function that it is in, if it is in one.
        is_new: Whether a fix wrote it. ``number`` is then that of what it replaced.
    """

    file: str | None
    number: int | None
    origin: Origin | None = None
    is_new: bool = False


class Workspace:
    """Lasts for one repair. ``close`` leaves nothing of it in the process."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self._changes: dict[str, Changes] = {}
        self._read: dict[int, Function] = {}

    def changes(self, candidates: Iterable[Candidate]) -> Changes:
        made = Changes(self.model, (*candidates,))
        self._changes[made.file] = made
        return made

    def function_at(
        self, file: str, line: int, executed: Iterable[CodeType], path: str
    ) -> tuple[Function, int]:
        """The function with this line, and how far above its last line that is.

        Args:
            executed: The code that the model runs. A function that only defined the
                one with the line, such as ``__init__``, is of no use to patch.
            path: The module to start the search for the function from.
        """
        if file in self._changes:
            if found := self._changes[file].function_at(line):
                return found
            raise NoSourceError("The line is in the helper of an earlier fix.")
        file_text(file)
        around = [
            c for c in executed if c.co_filename == file and line in line_range(c)
        ]
        if not around:
            raise NoSourceError("The line is in no function that eager mode runs.")
        code = max(around, key=lambda c: (len(line_range(c)), -len(c.co_qualname)))
        if id(code) not in self._read:
            self._read[id(code)] = read_function(self._copies(code, path))
        function = self._read[id(code)]
        return function, function.origin.lines[-1] - line

    def line_of(self, file: str | None, number: int | None) -> Line:
        if file not in self._changes or number is None:
            origins = (each.origin for each in self._read.values())
            around = (o for o in origins if o.file == file and number in o.lines)
            return Line(file, number, next(around, None))
        if (found := self._changes[file].function_at(number)) is None:
            return Line(None, None, is_new=True)
        function, from_end = found
        original, is_new = function.original_line(from_end)
        return Line(function.origin.file, original, function.origin, is_new)

    def is_written_by_a_fix(self, found: Culprit | Limit) -> bool:
        """False for an operator that the user's line has too, beside what was fixed."""
        line = self.line_of(found.file, found.line)
        name = (getattr(found, "op", None) or "").rpartition(".")[2]
        text = (
            location(line.file, line.number).text if line.file and line.number else ""
        )
        return line.is_new and not (name and re.search(rf"\b{re.escape(name)}\(", text))

    def in_users_files(self, found: _Located) -> _Located:
        """A culprit or a limit in rewritten code, at the line that the user has."""
        changed: dict[str, Any] = {}
        if isinstance(found, Culprit):
            changed["caller"] = self.users_location(found.caller)
        if found.file in self._changes:
            file, number, *_ = self.line_of(found.file, found.line)
            lines = excerpt(file, number) if file and number else None
            changed |= {"file": file, "line": number, "excerpt": lines}
        return replace(found, **changed)

    def users_location(self, at: Location | None) -> Location | None:
        if at is None or at.file not in self._changes:
            return at
        file, number, *_ = self.line_of(at.file, at.line)
        return location(file, number) if file and number else None

    def close(self) -> None:
        """An interrupt may have kept a patch from undoing itself, so undo all."""
        for origin in (each.origin for each in self._read.values()):
            for live in origin.copies.values():
                live.__code__ = origin.code
        for file in self._changes:
            linecache.cache.pop(file, None)

    def _copies(self, code: CodeType, path: str) -> dict[str, FunctionType]:
        def has_code(value: object) -> bool:
            return type(value) is FunctionType and value.__code__ is code

        most = MAX_COPIES if "<locals>" in code.co_qualname else 1
        if copies := dict(islice(routes_to(self.model, path, has_code), most)):
            return copies
        raise NoSourceError(
            f"No attribute of the model leads to `{code.co_qualname}`, to patch it."
        )
