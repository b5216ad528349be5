"""Finding the user's line in a stack, and the source around it."""

import inspect
import linecache
import re
import sys
import sysconfig
import textwrap
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import PurePath
from types import CodeType

from fxwidgets.records.source import Excerpt, Location

MAX_SOURCE_LINES = 200

_OWN_FOLDER = PurePath(__file__).parents[1]
_STANDARD_LIBRARY = PurePath(sysconfig.get_path("stdlib"))
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_SCRIPT_FRAME = re.compile(r"^(.+)\((\d+)\): \S+$", re.MULTILINE)
_GENERATED = re.compile(r"<(eval_with_key|string>|frozen|attrs|dataclass)")

# Packages that a model calls into but is never written in.
_LIBRARIES = (
    {"torch", "functorch", "numpy", "scipy", "sympy", "einops", "opt_einsum"}
    | {"onnx", "onnx_ir", "onnxscript", "onnxruntime", "typing_extensions"}
    | {"IPython", "ipykernel", "_pytest", "pluggy"}
)
# Decorators that transformers puts around a model's own ``forward``.
_DECORATOR_FILES = re.compile(
    r"transformers/(utils/(generic|deprecation|output_capturing)|modeling_layers)\.py$"
)


def exclude_packages(packages: Iterable[str]) -> None:
    """Never treat the code of these packages as the user's."""
    _LIBRARIES.update(packages)
    is_user_file.cache_clear()


@cache
def is_user_file(file: str) -> bool:
    """Whether a model's own code can be in ``file``, even in an installed package."""
    if file.startswith("<"):
        # Generated code, such as a dataclass's or a graph's, cannot be edited.
        is_typed = file.startswith(("<ipython-input", "<stdin", "<doctest"))
        return is_typed or (file in linecache.cache and not _GENERATED.match(file))
    path = PurePath(file)
    if path.is_relative_to(_OWN_FOLDER):
        return path.is_relative_to(_OWN_FOLDER / "demos")
    if _DECORATOR_FILES.search(path.as_posix()) or _is_in_loaded_library(path):
        return False
    # The stacks in a saved program name the folders of the machine that made it.
    for folder in ("site-packages", "dist-packages"):
        if folder in path.parts:
            package = path.parts[path.parts.index(folder) + 1]
            return package.removesuffix(".py") not in _LIBRARIES
    return not path.is_relative_to(_STANDARD_LIBRARY)


def _is_in_loaded_library(path: PurePath) -> bool:
    """Whether it is in one of ``_LIBRARIES``, even outside ``site-packages``."""
    modules = [sys.modules.get(name) for name in _LIBRARIES]
    return any(
        path.is_relative_to(place)
        for module in modules
        if module is not None
        for place in getattr(module, "__path__", None) or [str(module.__file__)]
    )


def location(file: str, line: int) -> Location:
    return Location(file, line, linecache.getline(file, line).strip())


def user_location(frames: Iterable[tuple[str, int]]) -> Location | None:
    """The innermost line of user code among (file, line) pairs, outermost first."""
    found = [frame for frame in frames if is_user_file(frame[0])]
    return location(*found[-1]) if found else None


def printed_frames(stack_trace: str) -> list[tuple[str, int]]:
    """The (file, line) pairs of a formatted stack, such as a node's ``stack_trace``."""
    return [(file, int(line)) for file, line in _FRAME.findall(stack_trace)]


def script_frames(source_range: str) -> list[tuple[str, int]]:
    """The (file, line) pairs of a traced or scripted node, outermost first."""
    traced = [(f, int(line)) for f, line in _SCRIPT_FRAME.findall(source_range)]
    return traced[::-1] or printed_frames(source_range)


@lru_cache(maxsize=4096)
def printed_location(stack_trace: str) -> Location | None:
    """The innermost line of user code in a formatted stack."""
    return user_location(printed_frames(stack_trace))


def excerpt(file: str, line: int, *, before: int = 2, after: int = 1) -> Excerpt | None:
    """The lines around ``line``, stopping at blank ones, if the source is there."""
    lines = linecache.getlines(file)
    if not 0 < line <= len(lines):
        return None
    first = last = line
    while first > max(1, line - before) and lines[first - 2].strip():
        first -= 1
    while last < min(len(lines), line + after) and lines[last].strip():
        last += 1
    return _dedented(file, first, lines[first - 1 : last])


def function_source(function: object) -> Excerpt | None:
    """The source of a function, past its decorators' wrappers."""
    code = getattr(inspect.unwrap(function), "__code__", None)  # type: ignore[arg-type]
    return _code_source(code, code.co_filename) if isinstance(code, CodeType) else None


@lru_cache(maxsize=1024)
def _code_source(code: CodeType, file: str) -> Excerpt | None:
    # Equal code objects can come from different files, so the file is part of the key.
    first = code.co_firstlineno
    last = max(end or first for _, end, _, _ in code.co_positions())
    lines = linecache.getlines(file)[first - 1 : last][:MAX_SOURCE_LINES]
    return _dedented(file, first, lines) if lines else None


def _dedented(file: str, first_line: int, lines: list[str]) -> Excerpt:
    text = textwrap.dedent("".join(lines))
    return Excerpt(file, first_line, tuple(text.splitlines()))
