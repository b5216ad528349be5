"""Wrong numbers: the first module whose outputs differ though its inputs agree."""

import math
from dataclasses import replace

from fxwidgets.blame.case import Case, Finding
from fxwidgets.blame.harness import Harness
from fxwidgets.blame.leads.conduct import explain
from fxwidgets.checking.export import Attempt
from fxwidgets.records.differences import Difference

MAX_TAPS = 2_000


def first_divergence(case: Case, experiment: Attempt) -> list[Finding]:
    """Export the values between modules too, to see which differs first."""
    found: tuple[str, Difference, Attempt] | None = None
    scene, tapped = experiment.scene, set[str]()
    taps = _taps(case, [*scene.tops], scene.cuts)
    # If not all values fit in memory at once, look inside the suspect, and so on.
    while found is None or taps - tapped:
        tapped |= taps
        probe = case.experiment(replace(scene, taps=frozenset(taps)))
        first = probe and _first_wrong(case, probe)
        if not probe or not first:
            break
        found = *first, probe
        taps = {first[0], *_taps(case, [first[0]], scene.cuts)} - {*scene.tops}
    if found is None:
        return []
    path, difference, probe = found
    findings = explain(case, probe, path, difference.input_set)
    return [
        replace(
            f, culprit=replace(f.culprit, difference=f.culprit.difference or difference)
        )
        for f in findings
    ]


def _taps(case: Case, suspects: list[str], cuts: frozenset[str]) -> set[str]:
    """The modules below ``suspects``, level by level while their values fit."""
    sizes = dict.fromkeys(case.modules, 0)
    for visit in case.visits:
        seen = (*visit.inputs.values(), *(visit.outputs or {}).values())
        sizes[visit.path] += sum(8 * math.prod(each.shape) for each in seen)
    taps: set[str] = set()
    level = suspects
    while level := [c for path in level for c in case.callees[path] if c not in taps]:
        total = sum(sizes[path] for path in {*taps, *level})
        if taps and (
            total > case.context.options.memory_budget
            or len(taps) + len(level) > MAX_TAPS
        ):
            break
        taps.update(level)
    return taps - cuts


def _first_wrong(case: Case, probe: Attempt) -> tuple[str, Difference] | None:
    harness = probe.trial.module
    assert isinstance(harness, Harness)
    differences = probe.differences
    events = {str(event): event for event in harness.events}
    for difference in differences:
        event = events.get(difference.name)
        if event and event.side == "out" and not difference.problem:
            error = max(difference.absolute, case.errors.get(event.path, 0.0))
            case.errors[event.path] = error
    wrong = (d for d in differences if not d.close and d.name in events)
    return next(((events[d.name].maker, d) for d in wrong), None)
