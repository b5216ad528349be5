"""Finding the user's line in a stack, and the source around it."""

import inspect
import re
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import PurePath
from traceback import FrameSummary, TracebackException
from types import CodeType

from fxwidgets.compat.code_objects import line_range
from fxwidgets.compat.prompts import is_generated, is_typed
from fxwidgets.compat.sources import PACKAGE_FOLDERS, Source, source_of
from fxwidgets.records.source import Excerpt, Location, short_name

MAX_SOURCE_LINES = 200

_OWN_FOLDER = PurePath(__file__).parents[1]
_STANDARD_LIBRARY = PurePath(sysconfig.get_path("stdlib"))
_FRAME = re.compile(r'File "(.+)", line (\d+)(?:, in (\S+))?')
_SCRIPT_FRAME = re.compile(r"^(.+)\((\d+)\): (\S+)$", re.MULTILINE)
_TRACERS = re.compile(r"torch[/\\](jit|export)[/\\]_trace\.py$")
_ENTRY_POINTS = tuple(
    str(_OWN_FOLDER / name) for name in ("run.py", "repairing", "standalone")
)
# The last holds the code that transformers downloads with a model.
_INSTALLED_FOLDERS = frozenset({*PACKAGE_FOLDERS, "transformers_modules"})

# Packages that a model calls into but is never written in.
_LIBRARIES = (
    {"torch", "functorch", "numpy", "scipy", "sympy", "einops", "opt_einsum"}
    | {"onnx", "onnx_ir", "onnxscript", "onnxruntime", "typing_extensions"}
    | {"IPython", "ipykernel", "_pytest", "pluggy", "hypothesis"}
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
        return is_typed(file)
    path = PurePath(file)
    if path.is_relative_to(_OWN_FOLDER):
        return path.is_relative_to(_OWN_FOLDER / "demos")
    if path.parts[:1] == (
        "torch",
    ):  # Torch makes up such frames for nodes that it adds.
        return False
    if _DECORATOR_FILES.search(path.as_posix()) or _is_in_loaded_library(path):
        return False
    # The stacks in a saved program name the folders of the machine that made it.
    for folder in PACKAGE_FOLDERS:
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


@cache
def is_library_file(file: str) -> bool:
    """Whether it is installed code, which a user would sooner patch than edit."""
    path = PurePath(file)
    is_installed = not _INSTALLED_FOLDERS.isdisjoint(path.parts)
    return is_installed and not path.is_relative_to(_OWN_FOLDER)


def is_entry_point(file: str) -> bool:
    """Whether a run starts in it, so that all frames above are outside the model."""
    return file.startswith(_ENTRY_POINTS)


def location(file: str, line: int) -> Location:
    source = source_of(file)
    text = (source.text(line) or "").strip()
    return _shared_location(file, line, text, source.cell, source.has_changed_at(line))


# A saved report writes a location once for each object.
_shared_location = lru_cache(maxsize=4096)(Location)


def user_location(frames: Iterable[tuple[str, int]]) -> Location | None:
    """The innermost line of user code among (file, line) pairs, outermost first."""
    found = [frame for frame in frames if is_user_file(frame[0])]
    return location(*found[-1]) if found else None


def own_location(frames: Iterable[tuple[str, int]]) -> Location | None:
    """As ``user_location``, but not in a library."""
    return user_location(frame for frame in frames if not is_library_file(frame[0]))


def printed_frames(stack_trace: str) -> list[tuple[str, int]]:
    """The model's (file, line) pairs in a formatted stack, such as a node's."""
    return _inside_model(_FRAME.findall(stack_trace))


def script_frames(source_range: str) -> list[tuple[str, int]]:
    """The model's (file, line) pairs of a traced or scripted node, outermost first."""
    traced = _SCRIPT_FRAME.findall(source_range)
    return _inside_model(traced[::-1]) if traced else printed_frames(source_range)


def _inside_model(frames: Sequence[tuple[str, str, str]]) -> list[tuple[str, int]]:
    """Drop the frames that led to the export: a tracer records the whole stack."""
    files = [file for file, _, _ in frames]
    start = max((i for i, file in enumerate(files) if is_entry_point(file)), default=0)
    tracers = (i for i in range(start, len(files)) if _TRACERS.search(files[i]))
    return [
        (file, int(line))
        for file, line, function in frames[next(tracers, start) :]
        if not is_generated(file, int(line), function)
    ]


def printed_location(stack_trace: str) -> Location | None:
    """The innermost line of user code in a formatted stack."""
    return user_location(_cached_frames(stack_trace))


_cached_frames = lru_cache(maxsize=4096)(printed_frames)


def excerpt(file: str, line: int, *, before: int = 2, after: int = 1) -> Excerpt | None:
    """The lines around ``line``, stopping at blank ones, if the source is there."""
    source = source_of(file)
    first = last = line
    while first > line - before and (source.text(first - 1) or "").strip():
        first -= 1
    while last < line + after and (source.text(last + 1) or "").strip():
        last += 1
    return _excerpt(source, file, range(first, last + 1), line)


def function_lines(function: object) -> tuple[str, range] | None:
    """The file and the line numbers of a function, past its decorators' wrappers."""
    code = getattr(inspect.unwrap(function), "__code__", None)  # type: ignore[arg-type]
    return (code.co_filename, _line_range(code)) if isinstance(code, CodeType) else None


_line_range = lru_cache(maxsize=1024)(line_range)


def function_source(function: object) -> Excerpt | None:
    """The source of a function, past its decorators' wrappers."""
    if (found := function_lines(function)) is None:
        return None
    file, numbers = found
    return _excerpt(source_of(file), file, numbers[:MAX_SOURCE_LINES], numbers[0])


@lru_cache(maxsize=1024)
def _excerpt(source: Source, file: str, numbers: range, line: int) -> Excerpt | None:
    """With no lines if an edit has lost any of them, so that views can say so."""
    texts, changed = [*map(source.text, numbers)], source.has_changed_at(line)
    if None in texts:
        return Excerpt(file, line, (), changed=True) if changed else None
    lines = textwrap.dedent("".join(filter(None, texts))).splitlines()
    return Excerpt(file, numbers[0], tuple(lines), source.cell, changed)


def formatted_exception(error: BaseException) -> str:
    """As Python prints it, but with cells by their names and the lines that ran."""
    whole = TracebackException.from_exception(error, compact=True)
    link: TracebackException | None = whole
    while link is not None:
        link.stack[:] = map(_as_it_ran, link.stack)
        link = link.__cause__ or link.__context__
    return "".join(whole.format())


def _as_it_ran(frame: FrameSummary) -> FrameSummary:
    if not is_user_file(frame.filename):
        return frame
    at = location(frame.filename, frame.lineno or 0)
    if at.cell is None and not at.changed and at.text == frame.line:
        return frame
    file = at.file if at.cell is None else short_name(at)
    return FrameSummary(file, at.line, frame.name, line=at.text)
