"""Building each ``Limit`` from what was seen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from fxwidgets.compat.stacks import excerpt
from fxwidgets.eager.places import Place
from fxwidgets.limits import wording
from fxwidgets.limits.conditions import Condition
from fxwidgets.limits.directions import Direction, SizeSpace
from fxwidgets.limits.probing import Probe, ProbeOutcome
from fxwidgets.limits.size_search import Failure
from fxwidgets.records.limits import FROZEN_VALUE, Effect, Limit

_EFFECTS = {
    ProbeOutcome.WRONG: Effect.WRONG,
    ProbeOutcome.REFUSED: Effect.REFUSED,
    ProbeOutcome.UNTRIED: Effect.UNCHECKED,
}


def from_failures(space: SizeSpace, failures: Sequence[Failure]) -> Limit:
    """One limit for the failures of one cause. The worst of them is its evidence."""
    cause, probe, _ = min(failures, key=lambda f: [*_EFFECTS].index(f.probe.outcome))
    evidence = wording.evidence(probe)
    if cause.is_guess:
        evidence += " Of the lines that could cause it, this is the first."
    return Limit(
        text=FROZEN_VALUE if cause.freezes_value else _text(space, failures),
        effect=_EFFECTS[probe.outcome],
        evidence=evidence,
        inputs=probe.inputs,
        **_place(cause.place),
    )


def from_draws(places: Sequence[Place]) -> Iterator[Limit]:
    for place in {place.location: place for place in reversed(places)}.values():
        yield Limit(
            text="A random draw from `random` or NumPy is frozen at its first result",
            effect=Effect.UNCHECKED,
            evidence="The model draws here on every call, and the program never does.",
            **_place(place),
        )


def untried_notes(untried: Sequence[Probe]) -> Iterator[str]:
    """Say which of the usual sizes did not fit in the budget."""
    for why in dict.fromkeys(probe.why_untried for probe in untried):
        sizes = [wording.sizes(p.moves) for p in untried if p.why_untried == why]
        yield f"Not probed, {why}: {'; '.join([*dict.fromkeys(sizes)][:6])}."


def merged(known: Sequence[Limit], new: Sequence[Limit], group: int) -> list[Limit]:
    """``known`` and a group's limits, with those that groups share listed once."""
    key = attrgetter("text", "effect", "file", "line")
    old_keys, new_keys = {*map(key, known)}, {*map(key, new)}
    earlier = (
        replace(each, later_groups=(*each.later_groups, group))
        if key(each) in new_keys
        else each
        for each in known
    )
    own = (replace(each, group=group) for each in new if key(each) not in old_keys)
    return [*earlier, *own]


def _text(space: SizeSpace, failures: Sequence[Failure]) -> str:
    guarded: dict[str, tuple[Direction, int, list[Condition]]] = {}
    for cause, probe, _ in failures:
        for direction, value in probe.moves.items():
            if cause.condition and cause.condition.reads(direction):
                entry = guarded.setdefault(direction.name, (direction, value, []))
                entry[2].append(cause.condition)
    clauses = [wording.from_guards(space, c, d, v) for d, v, c in guarded.values()]
    bounds = {
        d: v - 1 for f in failures if f.is_bound for d, v in f.probe.moves.items()
    }
    others = (f.probe.moves for f in failures if not f.cause.condition)
    clauses += wording.from_probes(others, bounds)
    return wording.sentence(clauses)


def _place(place: Place | None) -> dict[str, Any]:
    if place is None or (at := place.location) is None:
        return {"module": place and place.modules[0]}
    lines = excerpt(at.file, at.line)
    return {
        "module": place.modules[0],
        "file": at.file,
        "line": at.line,
        "excerpt": lines,
    }
