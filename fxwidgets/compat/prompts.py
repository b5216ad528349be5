"""Source that is in no file: notebook cells, Python's prompt and ``python -c``."""

import linecache
import re
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

from fxwidgets.compat.code_objects import compiled_functions, line_range

COMMAND = "<string>"
"""The file name of the code given to ``python -c``, and also to ``exec``."""

_PROMPTS = ("<ipython-input", "<python-input", "<stdin", "<doctest")
_GENERATED = re.compile(r"<(eval_with_key|string>|frozen|attrs|dataclass)")

TypedSources = Mapping[str, tuple[list[str], int | None]]
"""The lines and the cell number of each piece of source, by its file name."""

_adopted_cells: dict[str, int | None] = {}


def is_typed(file: str) -> bool:
    """Whether a name such as ``<stdin>`` is of code that was typed, not generated."""
    if file == COMMAND:
        return bool(typed_lines(file))
    is_registered = file in linecache.cache and not _GENERATED.match(file)
    return is_registered or file.startswith(_PROMPTS)


def is_generated(file: str, line: int, function: str) -> bool:
    """Whether a frame only shares the name of ``python -c``, as a dataclass's does."""
    return file == COMMAND and not any(
        code.co_name == function and line in line_range(code)
        for code in compiled_functions("".join(typed_lines(file) or ()))
    )


def typed_lines(file: str) -> list[str] | None:
    """The lines behind a file name, if they were registered and not read from disk."""
    if file == COMMAND and file not in _adopted_cells:
        # With no function in it, it only starts a program, as in a worker process.
        return _command().splitlines(True) if compiled_functions(_command()) else []
    entry: Any = linecache.cache.get(file, ())
    if len(entry) > 1 and (entry[1] is None or file in _ipython_7_cells()):
        return list(entry[2])
    if file.startswith("<"):
        return _interactive_lines().get(file) or linecache.getlines(file)
    return None


def cell_number(file: str) -> int | None:
    """The ``7`` of ``In [7]``, if ``file`` is a cell that IPython has run."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    if shell and (entry := _ipython_7_cells().get(file)):
        # It numbers no files, so take the latest cell that has this code.
        code, history = "".join(entry[2]).strip(), shell.history_manager
        cells = reversed([*enumerate(history.input_hist_parsed)])
        return next((n for n, cell in cells if n and cell.strip() == code), None)
    compiler = getattr(shell, "compile", None)
    numbers: Mapping[str, int] = getattr(compiler, "_filename_map", {})
    # Magics such as %%time register their code as cell 0.
    return numbers.get(file) or _adopted_cells.get(file)


def typed_sources() -> TypedSources:
    """All such source, for a new process to ``adopt``."""
    files = [*linecache.cache, *_interactive_lines(), COMMAND]
    return {f: (lines, cell_number(f)) for f in files if (lines := typed_lines(f))}


def adopt(sources: TypedSources) -> None:
    for file, (lines, cell) in sources.items():
        linecache.cache[file] = sum(map(len, lines)), None, lines, file
        _adopted_cells[file] = cell


def _ipython_7_cells() -> Mapping[str, Any]:
    """IPython 7 gives its cells a modification time, as if they were files."""
    return getattr(linecache, "_ipython_cache", {})


def _interactive_lines() -> dict[str, list[str]]:
    """Python 3.13 keeps what is typed at its prompt by code object, not by file."""
    entries = getattr(linecache, "_interactive_cache", {})
    return {key[0]: entry[2] for key, entry in entries.items()}


@cache
def _command() -> str:
    """The argument of ``-c``: the last one that Python keeps from ``sys.argv``."""
    if sys.argv[:1] != ["-c"] or len(sys.orig_argv) <= len(sys.argv):
        return ""
    return sys.orig_argv[-len(sys.argv)].removeprefix("-c")
