"""Limits on sizes in plain words, and the evidence for them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from textwrap import shorten
from typing import NamedTuple

from fxwidgets.checking.processes import ProgramCrashError
from fxwidgets.compat.errors import is_guard_failure
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.limits.conditions import Condition
from fxwidgets.limits.directions import Direction, Moves, SizeSpace
from fxwidgets.limits.probing import Probe, ProbeOutcome
from fxwidgets.records.notation import listed

_MAX_EXPRESSION = 40
_MAX_ERROR = 140
_MAX_SCANNED = 4096
_MAX_LISTED = 3
_RELATIONS = {
    "==": "equal",
    "!=": "differ from",
    "<": "be less than",
    "<=": "be at most",
    ">": "be more than",
    ">=": "be at least",
}


class Clause(NamedTuple):
    """Such as ``seq`` and "must be at most 64"."""

    name: str
    requirement: str


def sentence(clauses: Iterable[Clause]) -> str:
    """The clauses as one, with the names that share a requirement together."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for clause in clauses:
        names[clause.requirement][f"`{clause.name}`"] = None
    parts = [
        f"{listed([*own], 'and')} "
        + (requirement.replace("must", "must each", 1) if len(own) > 1 else requirement)
        for requirement, own in names.items()
    ]
    return ", and ".join(parts[:_MAX_LISTED])


def from_guards(
    space: SizeSpace, conditions: Sequence[Condition], direction: Direction, value: int
) -> Clause:
    """What ``conditions`` require, given that ``value`` of ``direction`` breaks one."""
    axes = {axis for each in conditions for axis in each.axes.values()}
    others = sorted(axes - direction.slopes.keys(), key=space.own_name)
    if others and len(conditions) == 1 and (clause := _relation(space, conditions[0])):
        return clause

    def pattern(shift: int) -> str:
        shifted = {axis: space.example[axis] + shift for axis in others}

        def holds(size: int) -> bool:
            sizes = {**space.sizes({direction: size}), **shifted}
            return all(condition.holds(sizes) for condition in conditions)

        by_operator = not any(each.guard.is_direct for each in conditions)
        return _pattern(holds, value, direction.start, by_operator=by_operator)

    text = pattern(0)
    if direction.partner and text == f"must be {direction.start}":
        return Clause(direction.partner, f"must equal `{direction.name}`")
    if others and pattern(1) != text:
        given = dict.fromkeys(
            f"`{space.name(a)}` is {space.example[a]}" for a in others
        )
        text += f" when {listed([*given][:_MAX_LISTED], 'and')}"
    return Clause(direction.name, text)


def from_probes(failed: Iterable[Moves], bounds: Moves) -> Iterator[Clause]:
    """What is known of failed sizes and upper bounds, with no guard to read."""
    yield from (Clause(d.name, f"must be at most {v}") for d, v in bounds.items())
    values: dict[str, set[int]] = defaultdict(set)
    for moves in failed:
        (direction, value), *rest = moves.items()
        if rest:
            others = listed([f"`{each.name}` is {v}" for each, v in rest], "and")
            yield Clause(direction.name, f"cannot be {value} when {others}")
        elif direction.partner:
            yield Clause(direction.partner, f"must equal `{direction.name}`")
        elif value <= bounds.get(direction, value):
            values[direction.name].add(value)
    for name, own in values.items():
        excluded = f"cannot be {listed(sorted(own)[:_MAX_LISTED], 'or')}"
        yield Clause(name, "must be at least 2" if own == {1} else excluded)


def sizes(moves: Moves) -> str:
    """Such as "`batch` = 1 and `seq` = 9"."""
    parts = []
    for direction, value in moves.items():
        parts.append(f"`{direction.name}` = {value}")
        parts += [f"`{d.name}` = {v}" for d, v in direction.followers(value).items()]
    return listed(parts, "and")


def evidence(probe: Probe) -> str:
    """What a probe showed, in a sentence."""
    at, why = sizes(probe.moves), probe.why_untried
    if probe.outcome is ProbeOutcome.UNTRIED and at:
        return f"The export assumes it. {at} was not checked, {why}."
    if probe.outcome is ProbeOutcome.UNTRIED:
        tried = (
            f"were not checked, {why}" if why else "that were tried showed no effect"
        )
        return f"The tracer made it a constant. Other values {tried}."
    start = f"At {at}" if at else "On the example with other values"
    if (difference := probe.difference) and difference.problem:
        return f"{start}, the program's {difference.name} is {difference.problem}."
    if probe.error is None:
        return f"{start}, {probe.difference}."
    if isinstance(probe.error, ProgramCrashError):
        return f"{start} the model runs, and the program crashes. {probe.error}"
    if is_guard_failure(probe.error) and len(str(probe.error)) > 2 * _MAX_EXPRESSION:
        return f"{start} the model runs, and the program fails a guard."
    error = shorten(summary(root_cause(probe.error)), _MAX_ERROR, placeholder=" …")
    return f"{start} the model runs, and the program raises `{error.replace('`', '')}`."


def _relation(space: SizeSpace, condition: Condition) -> Clause | None:
    """A guard on several sizes, if it is short and simple."""
    axes = condition.axes
    names = {symbol: space.name(axis) for symbol, axis in axes.items()}
    if len({*names.values()}) < len(names):
        names = {symbol: space.own_name(axis) for symbol, axis in axes.items()}
    text = condition.guard.condition.text(names)
    if len(text) > _MAX_EXPRESSION or {*"?("} & {*text} or text.count(" ") != 2:
        return None
    left, relation, right = text.split(" ")
    right = right if right.isdigit() else f"`{right}`"
    return Clause(left, f"must {_RELATIONS[relation]} {right}")


def _pattern(
    holds: Callable[[int], bool], failing: int, passing: int, *, by_operator: bool
) -> str:
    """Describe the sizes at which a condition holds, however it is written."""
    if max(failing, passing) > _MAX_SCANNED:
        return _bound(holds, failing, passing)
    end = 2 * max(failing, passing, 256)
    valid = [size for size in range(1, end + 1) if holds(size)]
    invalid = sorted({*range(1, end + 1)} - {*valid})
    if not (valid and invalid):
        return f"cannot be {failing}"
    if len(valid) == 1:
        return f"must be {valid[0]}"
    if step := _common_step(valid):
        parts = [_multiple(valid[0], step)] * (step > 1)
        parts += [f"at least {valid[0]}"] * (valid[0] > step)
        parts += [f"at most {valid[-1]}"] * (valid[-1] + step <= end)
        return f"must be {listed(parts, 'and')}"
    if by_operator and invalid[-1] < passing:  # Below these, its result is empty.
        return f"must be at least {invalid[-1] + 1}"
    if len(invalid) <= _MAX_LISTED:
        return f"cannot be {listed(invalid, 'or')}"
    if (step := _common_step(invalid)) == 1:
        return f"cannot be from {invalid[0]} to {invalid[-1]}"
    if step and invalid[0] <= step:
        return f"cannot be {_multiple(invalid[0], step)}"
    return _some_sizes(valid, failing, passing)


def _bound(holds: Callable[[int], bool], failing: int, passing: int) -> str:
    """As ``_pattern``, for sizes that are too large to list all those below."""
    step = 1 if failing > passing else -1
    near = range(passing, passing + 512)
    valid = [size for size in near if holds(size)]
    if abs(failing - passing) < 512 and (period := _common_step(valid)) > 1:
        return f"must be {_multiple(passing, period)}"
    beyond = (failing + step, 2 * failing if step == 1 else failing // 2)
    if any(map(holds, beyond)):
        return f"cannot be {failing}"
    if not (holds(passing - 1) or holds(passing + 1)):
        return f"must be {passing}"
    between = range(passing, failing + step, step)
    last = between[bisect_left(between, True, key=lambda size: not holds(size)) - 1]
    return f"must be at {'most' if step == 1 else 'least'} {last}"


def _some_sizes(valid: Sequence[int], failing: int, passing: int) -> str:
    near = sorted(sorted(valid, key=lambda size: abs(size - passing))[:6])
    return f"can have only some sizes, such as {listed(near, 'and')}, but not {failing}"


def _common_step(sizes: Sequence[int]) -> int:
    steps = {b - a for a, b in pairwise(sizes)}
    return steps.pop() if len(steps) == 1 else 0


def _multiple(size: int, step: int) -> str:
    if not (rest := size % step):
        return f"a multiple of {step}"
    return "odd" if step == 2 else f"{rest} more than a multiple of {step}"
