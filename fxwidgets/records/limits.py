"""Limits: where an export that passed stops holding."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from fxwidgets.records.display import Displayable
from fxwidgets.records.live import live
from fxwidgets.records.source import Excerpt, excerpt_text, label, located

FROZEN_VALUE = "Tracing froze a value that is read from a tensor"


class Effect(StrEnum):
    """What happens past a limit."""

    WRONG = "wrong"
    REFUSED = "refused"
    UNCHECKED = "unchecked"

    def __repr__(self) -> str:
        return repr(self.value)


_EFFECT_LABELS = {Effect.WRONG: "wrong results"}


@dataclass(frozen=True, repr=False, kw_only=True)
class Limit(Displayable):
    """One cause for which a passing export does not hold in general.

    Attributes:
        text: In plain words, with the axes' names: "`seq` must be a multiple of 4".
        effect: ``"refused"`` if the program raises, ``"wrong"`` if it gives different
            results, ``"unchecked"`` if the export implies it and no run confirmed it.
        module: A ``named_modules()`` path; the root is ``""``.
        line: In ``file``. These three are ``None`` where they do not apply.
        evidence: What was run to confirm it, or why nothing was, in a sentence.
        group: The index of the group whose program has it.
        later_groups: The indices of later groups whose programs have it too.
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
    later_groups: tuple[int, ...] = ()
    inputs: Any = live(picklable=True)

    @property
    def where(self) -> str | None:
        """The short form of ``file`` and ``line``."""
        at = located(self.file, self.line, self.excerpt)
        return label(at) if at else None

    @property
    def groups(self) -> tuple[int, ...]:
        return self.group, *self.later_groups

    @property
    def label(self) -> str:
        """``effect`` as the views word it."""
        return _EFFECT_LABELS.get(self.effect, self.effect.value)

    def __str__(self) -> str:
        module = None if self.module is None else self.module or "the model itself"
        at = located(self.file, self.line, self.excerpt)
        place = [module, label(at, full=True) if at else None]
        cause = ", at ".join(filter(None, place))
        excerpt = excerpt_text(self.excerpt, self.line)
        details = [cause and f"Caused by {cause}", *excerpt, self.evidence]
        heading = f"Limit ({self.label}): {self.text}"
        return "\n  ".join([heading, *filter(None, details)])


@dataclass(frozen=True, slots=True)
class CheckedAxis:
    """A dynamic axis, and the sizes at which the program agreed with eager, sorted."""

    name: str
    sizes: tuple[int, ...]

    @property
    def listed(self) -> str:
        return ", ".join(map(str, self.sizes))

    def __str__(self) -> str:
        """The range of the sizes, with their number unless they fill it."""
        sizes = self.sizes
        if len(sizes) <= 2:
            return f"`{self.name}` {' and '.join(map(str, sizes))}"
        has_gaps = len(sizes) <= sizes[-1] - sizes[0]
        count = f" ({len(sizes)} sizes)" if has_gaps else ""
        return f"`{self.name}` {sizes[0]} to {sizes[-1]}{count}"
