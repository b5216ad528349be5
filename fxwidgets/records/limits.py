"""Limits: where an export that passed stops holding."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from fxwidgets.records.live import live
from fxwidgets.records.source import Excerpt, short_name


class Effect(StrEnum):
    """What happens past a limit."""

    WRONG = "wrong"
    REFUSED = "refused"
    UNCHECKED = "unchecked"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, kw_only=True)
class Limit:
    """One cause for which a passing export does not hold in general.

    Attributes:
        text: In plain words, with the axes' names: "`seq` must be a multiple of 4".
        effect: ``"refused"`` if the program raises, ``"wrong"`` if it gives different
            results, ``"unchecked"`` if the export implies it and no run confirmed it.
        module: A ``named_modules()`` path; the root is ``""``.
        line: In ``file``. These three are ``None`` where they do not apply.
        evidence: What was run to confirm it, or why nothing was, in a sentence.
        group: The index of the group whose program has it.
        inputs: An input set that shows it, to pass to ``explore``. It is not saved.
    """

    text: str
    effect: Effect
    module: str | None = None
    file: str | None = None
    line: int | None = None
    excerpt: Excerpt | None = None
    evidence: str | None = None
    group: int = 0
    inputs: Any = live()

    @property
    def where(self) -> str | None:
        """The short form of ``file`` and ``line``."""
        return f"{short_name(self.file)}:{self.line}" if self.file else None


@dataclass(frozen=True, slots=True)
class CheckedAxis:
    """A dynamic axis, and the sizes at which the program agreed with eager, sorted."""

    name: str
    sizes: tuple[int, ...]
