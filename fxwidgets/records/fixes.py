"""Fixes: what a repair changed, and what else it tried."""

from dataclasses import dataclass, field
from enum import StrEnum

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.display import Displayable


@dataclass(frozen=True, repr=False, kw_only=True)
class Fix(Displayable):
    """One change that passed its checks against the unpatched model.

    Attributes:
        summary: What it does, in one sentence.
        culprits: Those that it removes. One rewrite of a class serves all instances.
        diff: A unified diff for ``git apply``; ``None`` if no source changes.
        code: With no ``diff``, the changed option or the set-up, as Python.
        checked: What it was run on, and anything that it assumes.
        is_complete: False if some check could not be made. ``checked`` says which.
    """

    summary: str
    culprits: list[Culprit] = field(default_factory=list)
    diff: str | None = None
    code: str | None = None
    checked: str = ""
    is_complete: bool = True

    def __str__(self) -> str:
        from fxwidgets.reports.repairs import fix_text

        return fix_text(self, "Fix")


class AttemptResult(StrEnum):
    """How an attempt ended.

    A declined one was never run. A suggested one works, and is not for a repair to do.
    """

    KEPT = "kept"
    REJECTED = "rejected"
    DECLINED = "declined"
    SUGGESTED = "suggested"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One candidate for a fix.

    Attributes:
        subject: The title of the culprit that it was for.
        where: That culprit's line, in short form.
        summary: What was tried, in one sentence.
        detail: Why it was not kept, in one sentence; empty if it was.
    """

    subject: str
    summary: str
    result: AttemptResult
    where: str | None = None
    detail: str = ""
    seconds: float = 0.0
