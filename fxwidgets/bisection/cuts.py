"""Telling the model's own crashes from those that only cutting its graph causes.

A slice has inputs and outputs that the model has not, and static sizes, and it may hold
half of a pattern. A back end can refuse any of those.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from torch.fx import Node

from fxwidgets.compat.messages import without_appendix
from fxwidgets.diagnostics import root_cause

# Paths, sizes and the numbers in nodes' names differ from one slice to the next.
_INCIDENTAL = re.compile(r"\S*[/\\]\S*|\d+")
_WORD = re.compile(r"[^\W_]+")
_COMPARED_WORDS = 40
_MIN_SHARED_WORDS = 0.6


@dataclass(frozen=True)
class Symptom:
    """What is compared of an error. Unlike the error, it keeps no tensor alive.

    >>> sine = Symptom.of(ValueError("no kernel for sin"))
    >>> sine.is_like(Symptom.of(ValueError("no kernel for sin_1")))
    True
    >>> sine.is_like(Symptom.of(ValueError("inputs must be floats")))
    False
    """

    type: type[BaseException]
    words: tuple[str, ...]

    @staticmethod
    def of(error: BaseException) -> "Symptom":
        cause = root_cause(error)
        paragraph = without_appendix(cause).partition("\n\n")[0]
        words = _WORD.findall(_INCIDENTAL.sub("", paragraph))
        return Symptom(type(cause), tuple(words[:_COMPARED_WORDS]))

    def is_like(self, other: "Symptom | None") -> bool:
        """Whether two errors are of one class, and say much the same."""
        if other is None or other.type is not self.type:
            return False
        shared = SequenceMatcher(None, self.words, other.words).ratio()
        return shared >= _MIN_SHARED_WORDS


@dataclass(frozen=True)
class Crash:
    """A smallest slice on which the back end raises."""

    nodes: tuple[Node, ...]
    symptom: Symptom

    def repeats(self, other: "Crash") -> bool:
        ours, theirs = ([node.target for node in each.nodes] for each in (self, other))
        return ours == theirs and self.symptom.is_like(other.symptom)


def own_crashes(
    crashes: Collection[Crash],
    failure: Symptom | None,
    symptom_without: Callable[[Collection[Node]], Symptom | None],
    boundary_error: Callable[[Sequence[Node]], BaseException | None],
) -> list[Crash]:
    """Those that explain the model's failure, or the next one once they are left out.

    Args:
        failure: What the back end raised on the whole model.
        symptom_without: What it raises on the graph less some nodes.
        boundary_error: What it raises on a slice's inputs and outputs alone.
    """
    # The uses of one operator share a verdict, which takes a whole compilation.
    uses: dict[Crash, list[Crash]] = {}
    for crash in crashes:
        uses.setdefault(next(filter(crash.repeats, uses), crash), []).append(crash)
    own: list[Crash] = []

    def next_failure(*more: Crash) -> Symptom | None:
        left_out = (use for first in (*own, *more) for use in uses[first])
        return symptom_without({node for use in left_out for node in use.nodes})

    def needs_its_nodes(crash: Crash) -> bool:
        error = boundary_error(crash.nodes)
        return error is None or not crash.symptom.is_like(Symptom.of(error))

    while failure is not None:
        alike = [c for c in uses if c not in own and failure.is_like(c.symptom)]
        if len(alike) > 1:  # Some back ends have one message for everything.
            curing = (c for c in alike if not failure.is_like(next_failure(c)))
            alike = [sole] if (sole := next(curing, None)) else alike
        if own or len(alike) > 1:
            alike = [*filter(needs_its_nodes, alike)]
        own += alike
        failure = next_failure() if alike and len(own) < len(uses) else None
    return [use for first in own for use in uses[first]]
