"""Limits on sizes in plain words, and the evidence for them."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from textwrap import shorten

from fxwidgets.compat.errors import is_guard_failure
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.limits.conditions import Condition
from fxwidgets.limits.directions import Direction, Moves, SizeSpace
from fxwidgets.limits.probing import Probe, ProbeOutcome
from fxwidgets.records.notation import listed

_MAX_EXPRESSION = 40
_MAX_ERROR = 120
_MAX_SCANNED = 4096
_MAX_LISTED = 3


def requirement(
    space: SizeSpace, conditions: Sequence[Condition], direction: Direction, value: int
) -> str:
    """What ``conditions`` require, given that ``value`` of ``direction`` breaks one."""
    axes = {axis for each in conditions for axis in each.axes.values()}
    fixed = sorted(axes - direction.slopes.keys())
    if fixed and (relation := _relation(space, conditions)):
        return relation

    def holds(size: int) -> bool:
        sizes = space.sizes({direction: size})
        return all(condition.holds(sizes) for condition in conditions)

    by_operator = not any(each.guard.is_direct for each in conditions)
    pattern = _pattern(holds, value, direction.start, by_operator=by_operator)
    if direction.partner and pattern == f"must be {direction.start}":
        return exclusion([{direction: value}])
    text = f"`{direction.name}` {pattern}"
    given = dict.fromkeys(f"`{space.name(a)}` is {space.example[a]}" for a in fixed)
    return f"{text} when {listed([*given][:_MAX_LISTED], 'and')}" if given else text


def exclusion(failed: Sequence[Moves]) -> str:
    """What is known of sizes that failed, where no guard describes them."""
    values: dict[str, set[int]] = {}
    clauses = []
    for moves in failed:
        (direction, value), *rest = moves.items()
        if rest:
            names = listed([f"`{each.name}`" for each in moves], "and")
            clauses.append(f"{names} cannot be {value} together")
        elif direction.partner:
            clauses.append(f"`{direction.partner}` must equal `{direction.name}`")
        else:
            values.setdefault(direction.name, set()).add(value)
    for name, own in values.items():
        others = f"cannot be {listed(sorted(own)[:_MAX_LISTED], 'or')}"
        clauses.append(f"`{name}` {'must be at least 2' if own == {1} else others}")
    return joined(clauses)


def sizes(moves: Moves) -> str:
    return listed([f"`{d.name}` = {value}" for d, value in moves.items()], "and")


def evidence(probe: Probe) -> str:
    """What a probe showed, in a sentence."""
    at = sizes(probe.moves)
    if probe.outcome is ProbeOutcome.UNTRIED and at:
        return f"The export assumes it. {at} was not tried, {probe.why_untried}."
    if probe.outcome is ProbeOutcome.UNTRIED:
        why = probe.why_untried
        tried = f"were not tried, {why}" if why else "that were tried showed no effect"
        return f"The tracer made it a constant. Other values {tried}."
    start = f"At {at}" if at else "On the example with other values"
    if probe.error is None:
        return f"{start}, {probe.difference}."
    if is_guard_failure(probe.error):
        return f"{start} the model runs, and the program fails a guard."
    error = shorten(summary(root_cause(probe.error)), _MAX_ERROR, placeholder=" …")
    return f"{start} the model runs, and the program raises {error}"


def joined(clauses: Iterable[str]) -> str:
    return ", and ".join([*dict.fromkeys(clauses)][:_MAX_LISTED])


def _relation(space: SizeSpace, conditions: Sequence[Condition]) -> str | None:
    """A short guard on several sizes."""
    condition, *others = conditions
    formula, axes = condition.guard.condition, condition.axes
    names = {symbol: space.name(axis) for symbol, axis in axes.items()}
    if len({*names.values()}) < len(names):
        names = {symbol: space.own_name(axis) for symbol, axis in axes.items()}
    text = formula.text(names)
    if others or len(text) > _MAX_EXPRESSION or "?" in text or "(" in text:
        return None
    left, operator, right = text.split(" ") if text.count(" ") == 2 else ("", "", "")
    verbs = {"==": "equal", "!=": "differ from", "<": "be less than"}
    verbs |= {"<=": "be at most", ">": "be more than", ">=": "be at least"}
    right = right if right.isdigit() else f"`{right}`"
    return f"`{left}` must {verbs[operator]} {right}" if operator in verbs else None


def _pattern(
    holds: Callable[[int], bool], failing: int, passing: int, *, by_operator: bool
) -> str:
    """Describe the sizes at which a condition holds, however it is written."""
    if max(failing, passing) > _MAX_SCANNED:
        return _threshold(holds, failing, passing)
    end = 2 * max(failing, passing, 256)
    valid = [size for size in range(1, end + 1) if holds(size)]
    invalid = sorted({*range(1, end + 1)} - {*valid})
    if len(valid) == 1:
        return f"must be {valid[0]}"
    if step := _common_step(valid):
        parts = [_multiple(valid[0], step)] * (step > 1)
        parts += [f"at least {valid[0]}"] * (valid[0] > step)
        parts += [f"at most {valid[-1]}"] * (valid[-1] + step <= end)
        return f"must be {listed(parts, 'and')}"
    if (
        by_operator and invalid[-1] < passing
    ):  # Its result has size 1 there, and none below.
        return f"must be at least {invalid[-1] + 1}"
    if len(invalid) <= _MAX_LISTED:
        return f"cannot be {listed(invalid, 'or')}"
    if (step := _common_step(invalid)) == 1:
        return f"cannot be from {invalid[0]} to {invalid[-1]}"
    if step and invalid[0] <= step:
        return f"cannot be {_multiple(invalid[0], step)}"
    near = sorted(sorted(valid, key=lambda size: abs(size - passing))[:6])
    return f"can only have some sizes, such as {listed(near, 'and')}, and not {failing}"


def _threshold(holds: Callable[[int], bool], failing: int, passing: int) -> str:
    step = 1 if failing > passing else -1
    far = 2 * failing if step == 1 else failing // 2
    if holds(far) or holds(failing + step) or not holds(failing - step):
        return f"cannot be {failing}"
    return f"must be at {'most' if step == 1 else 'least'} {failing - step}"


def _common_step(sizes: Sequence[int]) -> int:
    steps = {b - a for a, b in pairwise(sizes)}
    return steps.pop() if len(steps) == 1 else 0


def _multiple(size: int, step: int) -> str:
    if not (rest := size % step):
        return f"a multiple of {step}"
    return "odd" if step == 2 else f"{rest} more than a multiple of {step}"
