"""The text of the code that is running, which an edited file no longer holds.

Python keeps no copy of what it imported. So the file is compiled again, and the result
is compared with the functions that are loaded.
"""

import linecache
import sys
import time
import tokenize
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import nn

from fxwidgets.compat.code_objects import (
    compiled_functions,
    line_range,
    loaded_functions,
    shifted,
)
from fxwidgets.compat.prompts import cell_number, typed_lines

PACKAGE_FOLDERS = ("site-packages", "dist-packages")

_IMPORTED_AT = time.time()
# %autoreload compiles an edited method by itself, in this class. Its line numbers are
# then not those of its file.
_AUTORELOADED = "__autoreload_class__."


@dataclass(frozen=True, eq=False)
class Source:
    """A file or a cell, as it was when its code was loaded.

    Attributes:
        lines: ``None`` for each line whose text an edit has lost.
        changed: Whether the file now holds other code.
    """

    lines: Sequence[str | None] = ()
    cell: int | None = None
    changed: bool = False

    @property
    def is_intact(self) -> bool:
        return not self.changed and None not in self.lines

    def text(self, line: int) -> str | None:
        return self.lines[line - 1] if 0 < line <= len(self.lines) else None

    def has_changed_at(self, line: int) -> bool:
        return self.changed or (0 < line <= len(self.lines) and not self.text(line))


# The methods of each model that is being run.
_runs: list[Sequence[FunctionType]] = []
# The files read so far, for each open ``running`` or ``read_once`` block.
_caches: list[dict[str, Source]] = []
# The last text of each file that agreed with its code, and the file's state then.
_intact: dict[str, tuple[object, Source]] = {}


@contextmanager
def running(model: nn.Module) -> Iterator[None]:
    """Check files against the model's own code too, which a reload does not replace."""
    modules = [*model.modules()]
    classes = {base for cls in {*map(type, modules)} for base in cls.__mro__}
    forwards = [vars(module).get("forward") for module in modules]
    _runs.append([*loaded_functions([*classes, *forwards])])
    _caches.append({})
    try:
        yield
    finally:
        _caches.pop()
        _runs.pop()


@contextmanager
def read_once() -> Iterator[None]:
    """Look at each file only once in the block, as a run does."""
    _caches.append(_caches[-1] if _runs else {})
    try:
        yield
    finally:
        _caches.pop()


def source_of(file: str) -> Source:
    known = _caches[-1] if _caches else {}
    if file not in known:
        typed = typed_lines(file)
        known[file] = _read(file) if typed is None else Source(typed, cell_number(file))
    return known[file]


def namespaces(file: str | None = None) -> list[dict[str, Any]]:
    """The globals of the imported modules: all of them, or those from ``file``."""
    modules = (m for m in [*sys.modules.values()] if issubclass(type(m), ModuleType))
    # Even vars() would make a lazy module import.
    spaces = (object.__getattribute__(module, "__dict__") for module in modules)
    return [space for space in spaces if file in (None, space.get("__file__"))]


def _read(file: str) -> Source:
    earlier_state, earlier = _intact.get(file, (None, Source()))
    try:
        status = Path(file).stat()
    except (OSError, ValueError):  # It was deleted, or is in an archive.
        return Source(earlier.lines or linecache.getlines(file))
    state = status.st_mtime_ns, status.st_size
    is_installed = any(folder in file for folder in PACKAGE_FOLDERS)
    # Compiling every file of a library would cost more than a small export.
    is_settled = is_installed and status.st_ctime < _IMPORTED_AT
    if state == earlier_state and (is_settled or not _runs):
        return earlier
    lines = _lines_on_disk(file)
    functions = [] if is_settled else _functions_in(file)
    source = _as_loaded(lines, functions)
    if source.is_intact:
        _intact[file] = state, source
    elif earlier.lines and _as_loaded(earlier.lines, functions).is_intact:
        return Source(earlier.lines, changed=True)
    return source


def _lines_on_disk(file: str) -> list[str]:
    """Not from ``linecache``, which keeps the old text after a reload."""
    try:
        with tokenize.open(file) as opened:
            return opened.readlines()
    except (OSError, SyntaxError, ValueError):
        return []


def _functions_in(file: str) -> list[FunctionType]:
    """Where the model has a method of the same name as the module's, the model's."""
    methods = [f for run in _runs for f in run if _file_of(f) == file]
    spaces = [*namespaces(file), *(f.__globals__ for f in methods)]
    values = [
        v for space in {id(s): s for s in spaces}.values() for v in space.values()
    ]
    names = {method.__code__.co_qualname for method in methods}
    return methods + [
        function
        for function in loaded_functions(values)
        if _file_of(function) == file and function.__code__.co_qualname not in names
    ]


def _file_of(function: FunctionType) -> str:
    return function.__code__.co_filename


def _as_loaded(
    lines: Sequence[str | None], functions: Sequence[FunctionType]
) -> Source:
    """``lines``, with each loaded function's text where it was, or else ``None``."""
    if not functions:
        return Source(lines)
    written: dict[str, list[CodeType]] = {}
    for code in compiled_functions("".join(filter(None, lines))):
        written.setdefault(code.co_qualname, []).append(code)
    texts: dict[int, set[str | None]] = {}
    removed: set[int] = set()
    changed = not written
    for function in functions:
        code = function.__code__
        candidates = written.get(code.co_qualname, [])
        if not candidates and not code.co_qualname.startswith(_AUTORELOADED):
            # A reload leaves such a function behind, so it shows no change by itself.
            removed.update(line_range(code))
            continue
        offset = _offset(function, candidates)
        changed |= offset != 0
        for number in line_range(code):
            text = None if offset is None else Source(lines).text(number + offset)
            texts.setdefault(number, set()).add(text)
    known = {} if changed else dict(enumerate(lines, 1))
    known |= dict.fromkeys(removed)
    known |= {n: found.pop() if len(found) == 1 else None for n, found in texts.items()}
    last = max(known, default=0)
    return Source([known.get(n) for n in range(1, last + 1)], changed=changed)


def _offset(function: FunctionType, candidates: Sequence[CodeType]) -> int | None:
    """How far down its file the function has moved; ``None`` if it was edited."""
    code = function.__code__
    offsets = {c.co_firstlineno - code.co_firstlineno: c for c in candidates}
    # Other loaders, such as pytest's, rewrite what they compile.
    is_rewritten = type(function.__globals__.get("__loader__")) is not SourceFileLoader
    if is_rewritten and 0 in offsets:
        return 0
    same = (by for by, other in offsets.items() if shifted(code, by) == other)
    return min(same, key=abs, default=None)
