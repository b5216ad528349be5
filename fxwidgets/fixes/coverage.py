"""Finding inputs that take each path through the code that a rewrite replaces."""

import ast
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from fxwidgets.fixes.candidates import Candidate, Decision
from fxwidgets.fixes.changes import Changes
from fxwidgets.fixes.source import syntax, variables
from fxwidgets.fixes.trial import Trial
from fxwidgets.fixes.variants import Variant
from fxwidgets.fixes.watching import Seen, ValueProbe, instrumented, value_nodes
from fxwidgets.values.inputs import InputSet

MAX_COUNTS = 4  # The different bounds or indices to look for.


@dataclass
class Coverage:
    """Variants on which the unpatched code runs, by their labels.

    Attributes:
        for_eager: Those that the rewrite must hold for in eager mode.
        for_export: Those of them that are like the recorded ones, or take a new path.
        failing: Those on which an assertion raises, as it should.
        reached: The paths that were taken, each worded to follow "the inputs cover".
        missed: Those that no input took, worded likewise.
    """

    for_eager: dict[str, InputSet] = field(default_factory=dict)
    for_export: dict[str, InputSet] = field(default_factory=dict)
    failing: dict[str, InputSet] = field(default_factory=dict)
    reached: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)


def cover(trial: Trial, changes: Changes, candidate: Candidate) -> Coverage:
    """Try variants on the code as it is before the candidate."""
    literals = [*_literals(candidate)]
    if (paths := candidate.paths) is None:
        with trial.context.patched():
            return _Search(trial, (), ValueProbe([]), literals).run()
    nodes = [decision.node for decision in paths.decisions]
    probe = ValueProbe([*nodes, *value_nodes(nodes)])
    with instrumented(trial, changes, paths.function, probe):
        return _Search(trial, paths.decisions, probe, literals).run()


def _literals(candidate: Candidate) -> Iterator[float]:
    """The numbers in the lines that it writes."""
    if function := candidate.function:
        own = {line.strip() for line in function.origin.text}
        lines = syntax.code(function.tree).split("\n")
        for node in ast.walk(variables.as_ast(function.tree)):
            match node:
                case ast.Constant(int() | float() as number) if not isinstance(
                    number, bool
                ):
                    yield from [number] * (lines[node.lineno - 1].strip() not in own)


class _Search:
    def __init__(
        self,
        trial: Trial,
        decisions: Iterable[Decision],
        probe: ValueProbe,
        literals: list[float],
    ) -> None:
        self._trial, self._decisions, self._probe = trial, [*decisions], probe
        self._outcomes: dict[Decision, set[object]] = defaultdict(set)
        self._literals, self._found = literals, Coverage()

    def run(self) -> Coverage:
        trial, found, variants = self._trial, self._found, self._trial.variants
        compared: list[float] = []
        for inputs in trial.recorded if self._decisions else ():
            trial.run(inputs)
            self._note(seen := self._probe.take())
            compared += (
                v for each in seen.values() for v in each if type(v) in (int, float)
            )
        # The largest are the likeliest to be a bound or a special id.
        finite = {n for n in (*compared, *self._literals) if math.isfinite(n)}
        numbers = sorted(finite, key=lambda n: (-abs(n), n))
        for variant in variants.ordinary():
            self._try(variant, for_export=True)
        for variant in (
            *variants.mild(),
            *variants.boundary(numbers, not_finite=bool(self._decisions)),
        ):
            self._try(variant)
        for variant in variants.rare(numbers):
            if not any(map(self._is_open, self._decisions)):
                break
            self._try(variant, if_new=True)
        for label, inputs in [*found.for_export.items()] if self._decisions else ():
            for variant in variants.grown(label, inputs):
                self._try(variant)
        for decision in (each for each in self._decisions if not each.is_optional):
            own = found.missed if self._is_open(decision) else found.reached
            own.append(self._worded(decision))
        return found

    def _try(
        self, variant: Variant, *, for_export: bool = False, if_new: bool = False
    ) -> None:
        inputs, error = self._trial.run_variant(variant)
        seen, found = self._probe.take(), self._found
        if inputs is None:
            return
        if error is not None:
            if variant.is_exportable and self._fails_a_check(seen):
                found.failing[variant.label] = inputs
            return
        # An export at size 1 shows the module's other size branches, as probes will.
        is_one_round = variant.resized_to == 1 and all(
            each.is_count for each in self._decisions
        )
        is_new = variant.is_exportable and not is_one_round and self._note(seen)
        if is_new or not if_new:
            found.for_eager[variant.label] = inputs
        if is_new or for_export:
            found.for_export[variant.label] = inputs

    def _fails_a_check(self, seen: Seen) -> bool:
        """Whether a run that raised did so at an assertion that had not failed yet."""
        is_new = False
        for decision in (
            each for each in self._decisions if each.fails_when is not None
        ):
            last = [
                _outcome(decision, each) for each in seen.get(decision.node, [])[-1:]
            ]
            if (
                last == [decision.fails_when]
                and last[0] not in self._outcomes[decision]
            ):
                self._outcomes[decision].update(last)
                is_new = True
        return is_new

    def _note(self, seen: Seen) -> bool:
        """Keep a run's outcomes, and say whether one is new."""
        is_new = False
        for decision in self._decisions:
            values, known = seen.get(decision.node, []), self._outcomes[decision]
            outcomes = {_outcome(decision, value) for value in values}
            if decision.is_repeated and values:
                outcomes = {len(values)}
            if outcomes - known and len(known) < MAX_COUNTS:
                is_new = True
                known |= outcomes
        return is_new

    def _is_open(self, decision: Decision) -> bool:
        return len(self._outcomes[decision]) < 2

    def _worded(self, decision: Decision) -> str:
        text = f"`{syntax.one_line(decision.node)}`"
        outcomes = self._outcomes[decision]
        if decision.is_count or decision.is_repeated:
            what = "counts of the loop on" if decision.is_repeated else "values of"
            return f"{len(outcomes) if len(outcomes) > 1 else 'other'} {what} {text}"
        if len(outcomes) == 1:
            return f"the side where {text} is {'false' if True in outcomes else 'true'}"
        return f"{'both sides' if outcomes else 'either side'} of {text}"


def _outcome(decision: Decision, value: Any) -> object:
    try:
        return int(value) if decision.is_count else bool(value)
    except (RuntimeError, TypeError, ValueError, OverflowError):
        return None
