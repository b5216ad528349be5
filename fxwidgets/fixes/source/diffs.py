"""Edits as unified diffs, which ``git apply`` takes one after another."""

import ast
import tokenize
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import unified_diff
from pathlib import Path
from types import ModuleType

from fxwidgets.compat.sources import source_of
from fxwidgets.compat.stacks import is_library_file
from fxwidgets.fixes.candidates import TextEdit
from fxwidgets.fixes.source.functions import Function, file_text, lines_of
from fxwidgets.fixes.source.helpers import helper_source

_NO_NEWLINE = "\n\\ No newline at end of file\n"


def edits_of(function: Function) -> Iterator[TextEdit]:
    """The function's new lines, and the imports and helpers that its file lacks."""
    origin = function.origin
    file, known = origin.file, origin.live.__globals__
    missing = {n: value for n, value in function.needs.items() if n not in known}
    helpers = [v for v in missing.values() if not isinstance(v, ModuleType)]
    for name in sorted(n for n, value in missing.items() if value not in helpers):
        yield import_edit(file, name)
    for helper in helpers:
        line = _top_level_span(file, origin.lines[0]).start
        yield TextEdit(file, range(line, line), f"{helper_source(helper)}\n\n\n")
    yield TextEdit(file, origin.lines, "".join(function.file_lines))


def import_edit(file: str, module: str) -> TextEdit:
    """Put it before the first import, or else before the first code."""
    body = ast.parse("".join(file_text(file))).body
    code = [
        each
        for each in body
        if getattr(each, "module", None) != "__future__"
        and not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
    ]
    line = _top_level_span(file, code[0].lineno).start
    has_imports = isinstance(code[0], ast.Import | ast.ImportFrom)
    text = f"import {module}\n" + ("" if has_imports else "\n\n")
    return TextEdit(file, range(line, line), text)


def edit_after(file: str, line: int, text: str) -> TextEdit:
    """Add code after the top-level statement that has this line."""
    end = _top_level_span(file, line).stop
    return TextEdit(file, range(end, end), f"\n\n{text}\n")


def _top_level_span(file: str, line: int) -> range:
    """The lines of the statement around ``line``, with the comments right above it."""
    lines = file_text(file)
    for each in ast.parse("".join(lines)).body:
        start = min(n.lineno for n in (each, *getattr(each, "decorator_list", ())))
        if start <= line <= (each.end_lineno or start):
            while start > 2 and lines[start - 2].startswith("#"):
                start -= 1
            return range(start, (each.end_lineno or start) + 1)
    return range(0)


def diffs_in_order(groups: Iterable[Sequence[TextEdit]]) -> Iterator[str | None]:
    """For each group of edits, a diff from the files as earlier groups left them."""
    made: dict[str, list[TextEdit]] = defaultdict(list)
    for edits in groups:
        parts = []
        for file in dict.fromkeys(edit.file for edit in edits):
            before = _edited(file, made[file])
            for edit in (each for each in edits if each.file == file):
                same = (e for e in made[file] if (e.text, e.file) == (edit.text, file))
                if edit.lines or not any(same):  # Two fixes may need one helper.
                    made[file].append(edit)
            parts.append(_diff(file, before, _edited(file, made[file])))
        yield "".join(parts) or None


def _edited(file: str, edits: Sequence[TextEdit]) -> list[str]:
    lines = file_text(file)
    is_unended = not lines[-1].endswith("\n")
    lines[-1] += "\n" * is_unended
    # From the bottom up, so that line numbers stay true. Imports end up on top.
    ordered = sorted(
        edits, key=lambda e: (e.lines.start, len(e.lines), e.text[:7] != "import ")
    )
    for edit in reversed(ordered):
        lines[edit.lines.start - 1 : edit.lines.stop - 1] = lines_of(edit.text)
    text = "".join(lines)
    text = text.removesuffix("\n") if is_unended else text
    return lines_of(text.replace("\n", _newline_of(file)))


def _newline_of(file: str) -> str:
    if not Path(file).is_file():
        return "\n"
    with tokenize.open(file) as opened:
        opened.read()
        return "\r\n" if opened.newlines == "\r\n" else "\n"


def _diff(file: str, before: list[str], after: list[str]) -> str:
    name = _name_of(file)
    end = "\t" * (" " in name)  # Git ends a name that has a space in this way.
    lines = unified_diff(before, after, f"a/{name}{end}", f"b/{name}{end}")
    return "".join(n if n.endswith("\n") else n + _NO_NEWLINE for n in lines)


def _name_of(file: str) -> str:
    """From the root of its repository, or else from the folder above its package."""
    if (cell := source_of(file).cell) is not None:
        return f"In [{cell}]"
    path = Path(file).resolve()
    if not path.is_file():
        return file
    roots = [] if is_library_file(file) else [p for p in path.parents if _has_git(p)]
    roots += [each for each in path.parents if not (each / "__init__.py").exists()]
    return path.relative_to(roots[0]).as_posix()


def _has_git(folder: Path) -> bool:
    return (folder / ".git").exists()
