"""Finding inputs that take each path through the code that a rewrite replaces."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fxwidgets.fixes.candidates import Decision, Paths
from fxwidgets.fixes.changes import Changes
from fxwidgets.fixes.source import syntax
from fxwidgets.fixes.trial import Trial
from fxwidgets.fixes.variants import Variant
from fxwidgets.fixes.watching import Seen, ValueProbe, instrumented, value_nodes
from fxwidgets.values.inputs import InputSet

MAX_COUNTS = 4  # The different bounds or indices to look for.


@dataclass
class Coverage:
    """Variants on which the unpatched code runs, by their labels.

    Attributes:
        ordinary: Those with values like the recorded ones.
        mild: Those that any rewrite must hold for in eager mode.
        covering: Those that take a path that no earlier one does.
        failing: Those on which an assertion raises, as it should.
        reached: The paths that were taken, each worded to follow "inputs that take".
        missed: Those that no input took, worded likewise.
    """

    ordinary: dict[str, InputSet] = field(default_factory=dict)
    mild: dict[str, InputSet] = field(default_factory=dict)
    covering: dict[str, InputSet] = field(default_factory=dict)
    failing: dict[str, InputSet] = field(default_factory=dict)
    reached: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)


def cover(trial: Trial, changes: Changes, paths: Paths | None) -> Coverage:
    """Try variants on the code as it is before the rewrite."""
    if paths is None:
        with trial.context.patched():
            return _Search(trial, (), ValueProbe([])).run()
    nodes = [decision.node for decision in paths.decisions]
    probe = ValueProbe([*nodes, *value_nodes(nodes)])
    with instrumented(trial, changes, paths.function, probe):
        return _Search(trial, paths.decisions, probe).run()


class _Search:
    def __init__(
        self, trial: Trial, decisions: Iterable[Decision], probe: ValueProbe
    ) -> None:
        self._trial, self._decisions, self._probe = trial, [*decisions], probe
        self._outcomes: dict[Decision, set[object]] = defaultdict(set)
        self._numbers: set[int] = set()
        self._found = Coverage()

    def run(self) -> Coverage:
        trial, found = self._trial, self._found
        for inputs in trial.recorded if self._decisions else ():
            trial.run(inputs)
            self._note(self._probe.take())
        for variant in trial.variants.ordinary():
            self._try(variant, found.ordinary)
        for variant in trial.variants.mild():
            self._try(variant, found.mild)
        for variant in trial.variants.extreme({*self._numbers}):
            if not any(map(self._is_open, self._decisions)):
                break
            self._try(variant, {})
        for decision in (each for each in self._decisions if not each.is_optional):
            own = found.missed if self._is_open(decision) else found.reached
            own.append(self._worded(decision))
        return found

    def _try(self, variant: Variant, kept: dict[str, InputSet]) -> None:
        inputs, error = self._trial.run_variant(variant)
        seen, found = self._probe.take(), self._found
        if inputs is None:
            return
        if error is None:
            kept[variant.label] = inputs
            if self._note(seen):
                found.covering[variant.label] = inputs
            return
        for decision in self._decisions:
            last, failure = seen.get(decision.node, ())[-1:], decision.fails_when
            is_new = failure is not None and failure not in self._outcomes[decision]
            if is_new and [_outcome(decision, each) for each in last] == [failure]:
                self._outcomes[decision].add(failure)
                found.failing[variant.label] = inputs

    def _note(self, seen: Seen) -> bool:
        """Keep a run's outcomes, and say whether one is new."""
        is_new = False
        for decision in self._decisions:
            values, known = seen.get(decision.node, []), self._outcomes[decision]
            outcomes = {_outcome(decision, value) for value in values}
            if decision.is_repeated and values:
                outcomes = {len(values)}
            is_new |= bool(outcomes - known) and len(known) < MAX_COUNTS
            known |= outcomes
        self._numbers |= {v for each in seen.values() for v in each if type(v) is int}
        return is_new

    def _is_open(self, decision: Decision) -> bool:
        return len(self._outcomes[decision]) < 2

    def _worded(self, decision: Decision) -> str:
        text = f"`{syntax.one_line(decision.node)}`"
        outcomes = self._outcomes[decision]
        if decision.is_count or decision.is_repeated:
            what = "numbers of rounds of" if decision.is_repeated else "values of"
            return f"{len(outcomes) if len(outcomes) > 1 else 'other'} {what} {text}"
        if len(outcomes) == 1:
            return f"the side where {text} is {'false' if True in outcomes else 'true'}"
        return f"{'both sides' if outcomes else 'either side'} of {text}"


def _outcome(decision: Decision, value: Any) -> object:
    try:
        return int(value) if decision.is_count else bool(value)
    except (RuntimeError, TypeError, ValueError, OverflowError):
        return None
