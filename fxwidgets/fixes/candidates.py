"""A candidate for a fix: what it changes, and what its check must cover."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import libcst as cst

if TYPE_CHECKING:
    from fxwidgets.fixes.source.functions import Function


class DeclinedError(Exception):
    """A rewrite fits the code, and would change its meaning or cannot be applied.

    Its message is the reason, as a sentence.
    """


class NoSourceError(DeclinedError):
    """The code cannot be read or patched, so no rule can rewrite it."""


@dataclass(frozen=True)
class TextEdit:
    """New text for some lines of a file. With no lines, it goes before their start."""

    file: str
    lines: range
    text: str


@dataclass(frozen=True)
class Decision:
    """An expression of the code before a rewrite, on which its path depends.

    Attributes:
        is_count: Whether it is a loop's bound or an index, and not a condition.
        is_repeated: Whether it is a loop's condition, whose rounds count.
        is_optional: Whether it is only an operand of a condition that is covered.
        fails_when: For an assertion, the outcome on which it raises.
    """

    node: cst.BaseExpression
    is_count: bool = False
    is_repeated: bool = False
    is_optional: bool = False
    fails_when: bool | None = None


@dataclass(frozen=True)
class Paths:
    """The decisions that a rewrite turns into operators, in the function before it."""

    function: "Function"
    decisions: Sequence[Decision]


@dataclass(frozen=True)
class Code:
    """Source for a script, which may read ``model``.

    Attributes:
        helpers: The functions that it calls, which the script copies.
    """

    text: str
    helpers: Sequence[Callable[..., Any]] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate:
    """One way to remove a culprit.

    Attributes:
        summary: What it does, in the imperative and with no full stop.
        function: The function that it rewrites, as rewritten.
        contexts: Expressions of contexts to be active around the export.
        registration: Statements that must run once in the process.
        edits: What makes those two permanent in the user's files.
        options: Options of ``explore`` to change. ``exporter_kwargs`` are merged.
        shown: The change as code, for a fix that has no diff.
        assumes: What it takes for granted, in sentences.
        paths: If it rewrites control flow. Its check needs inputs that take each.
        needs_every_path: Why it is too doubtful if one is not reached, if it is.
        stands_alone: False if it only prepares the fix of the fault that it uncovers.
        is_local: Whether exporting the culprit's module can show that it works.
        is_checked_whole: Whether only the whole model, not that module, is to agree.
    """

    summary: str
    function: "Function | None" = None
    contexts: Sequence[Code] = ()
    registration: Code | None = None
    edits: Sequence[TextEdit] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    shown: str | None = None
    assumes: Sequence[str] = ()
    paths: Paths | None = None
    needs_every_path: str | None = None
    stands_alone: bool = True
    is_local: bool = True
    is_checked_whole: bool = False


@dataclass(frozen=True)
class Declined:
    """A candidate that is not tried, and the reason."""

    summary: str
    reason: str
