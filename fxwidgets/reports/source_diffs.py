"""A fix's unified diff as numbered lines, with the words that changed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby

from fxwidgets.records.fixes import Fix

MAX_WORDS_MATCHED = 1_000
"""Matching is quadratic, and marks in so large a change would not help."""
MIN_SHARED = 0.4
"""Of the shorter side's words. With fewer in common, the lines were written anew."""

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_WORD = re.compile(r"\w+|\S")
_CELL = re.compile(r"In \[\d*\]|cell|<.*>")


@dataclass(frozen=True, slots=True)
class DiffLine:
    """One line of a hunk.

    Attributes:
        sign: ``-``, ``+`` or a space.
        old: Its number before the fix; ``None`` if it is added. Likewise ``new``.
        pieces: Its text, in which every second piece is words that changed.
    """

    sign: str
    old: int | None
    new: int | None
    pieces: tuple[str, ...]

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(frozen=True, slots=True)
class SourceHunk:
    """Consecutive lines of one file or cell."""

    file: str
    lines: tuple[DiffLine, ...]

    @property
    def is_in_cell(self) -> bool:
        """Whether it has no file for ``git apply`` to change."""
        return _CELL.fullmatch(self.file) is not None


def hunks(diff: str) -> list[SourceHunk]:
    """The hunks of ``diff``. None if it is malformed, as a loaded one may be."""
    # Not splitlines: a form feed or U+2028 in source does not end a line.
    lines = (line.removesuffix("\r") for line in diff.removesuffix("\n").split("\n"))
    found, file = [], ""
    for line in lines:
        if line.startswith(("--- ", "+++ ")):
            name = line[4:].partition("\t")[0]
            file = file if name == "/dev/null" else re.sub("^[ab]/", "", name)
        elif header := _HUNK.match(line):
            body = _body(lines, *(int(number or 1) for number in header.groups()))
            if body is None:
                return []
            found.append(SourceHunk(file, tuple(_with_changed_words(body))))
        elif line.startswith(("+", "-", "@@")):
            return []
    return found


def joined_patch(fixes: Sequence[Fix]) -> str:
    """Every diff as one patch. ``git apply`` takes them in turn, also for one file."""
    diffs = (fix.diff for fix in fixes if fix.diff)
    return "".join(diff if diff.endswith("\n") else f"{diff}\n" for diff in diffs)


def _body(
    lines: Iterator[str], old: int, olds: int, new: int, news: int
) -> list[DiffLine] | None:
    """Read by the header's counts: a removed ``-- x`` looks like a file's name."""
    body, old_end, new_end = [], old + olds, new + news
    while old < old_end or new < new_end:
        line = next(lines, None)
        if line is None or (sign := line[:1] or " ") not in "-+ \\":
            return None
        if sign != "\\":  # "\ No newline at end of file"
            numbers = None if sign == "+" else old, None if sign == "-" else new
            body.append(DiffLine(sign, *numbers, (line[1:],)))
            old, new = old + (sign != "+"), new + (sign != "-")
    return body


def _with_changed_words(lines: list[DiffLine]) -> Iterator[DiffLine]:
    """A change is matched as a whole: a rewritten branch joins or splits lines."""
    for is_context, run in groupby(lines, lambda line: line.sign == " "):
        block = [*run]
        yield from block if is_context else _marked(block)


def _marked(change: list[DiffLine]) -> list[DiffLine]:
    words = [
        (row, word)
        for row, line in enumerate(change)
        for word in _WORD.finditer(line.text)
    ]
    if len(words) > MAX_WORDS_MATCHED:
        return change
    old, new = ([w for w in words if change[w[0]].sign == sign] for sign in "-+")
    texts = ([word.group() for _, word in side] for side in (old, new))
    matcher = SequenceMatcher(None, next(texts), next(texts), autojunk=False)
    kept = {
        word
        for a, b, size in matcher.get_matching_blocks()
        for _, word in (*old[a : a + size], *new[b : b + size])
    }
    if len(kept) / 2 <= MIN_SHARED * min(len(old), len(new)):
        return change
    cuts: list[list[int]] = [[] for _ in change]
    for (row, is_kept), run in groupby(words, lambda w: (w[0], w[1] in kept)):
        if not is_kept:
            span = [word for _, word in run]
            cuts[row] += span[0].start(), span[-1].end()
    return [*map(_cut, change, cuts)]


def _cut(line: DiffLine, cuts: list[int]) -> DiffLine:
    ends = zip([0, *cuts], [*cuts, len(line.text)], strict=True)
    return replace(line, pieces=tuple(line.text[start:end] for start, end in ends))
