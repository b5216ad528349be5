"""Wrong numbers: the first module whose outputs differ though its inputs agree."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fxwidgets.blame.case import Case, Experiment, Finding
from fxwidgets.blame.harness import Harness
from fxwidgets.blame.leads.guards import broken_guards, finding_at
from fxwidgets.blame.leads.operators import operator_in_module
from fxwidgets.blame.watching import (
    Conduct,
    Line,
    at,
    first_change,
    python_state,
    watch,
)
from fxwidgets.blame.wording import culprit
from fxwidgets.exporters import patches
from fxwidgets.exporters.results import output_differences
from fxwidgets.records.culprits import Kind
from fxwidgets.records.differences import Difference
from fxwidgets.records.report import Outcome
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied

MAX_TAPS = 2_000

_ASKS_IF_EXPORTING = re.compile(r"\bis_(\w*(export|compil|trac|script)\w*)\(")
_EVIDENCE = "Its inputs agree with eager's, and its results are the first that do not."

Lead = tuple[Kind, Line | None, dict[str, Any]]


def first_divergence(case: Case, experiment: Experiment) -> list[Finding]:
    """Export with the values between modules as outputs, and see which differs first."""
    found: tuple[str, Difference, Experiment] | None = None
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


def explain(
    case: Case, experiment: Experiment, path: str, failed: int
) -> list[Finding]:
    """Why a module that runs in the export does not do there what it does in eager."""
    attempt = experiment.attempt
    for guard in broken_guards(replace(attempt, failed_set=failed)):
        if guard.is_direct and path in guard.place.modules:
            own = replace(guard, place=replace(guard.place, modules=(path,), call=path))
            return finding_at(case, experiment, own)
    if _patches_change_results(case, failed):
        reason = "gives other results with your patches than without them"
        advice = "Mend the patch, so that it computes what the module does."
        found = culprit(Kind.OTHER, path, None, _EVIDENCE, reason=reason, advice=advice)
        return [Finding(found, path)]
    input_sets = [case.whole.input_sets[i] for i in (attempt.trial.example, failed)]
    with patches.active(case.rig.patches):
        conducts = watch(case.rig.specimen, path, input_sets)
        has_memory = _has_memory(case, input_sets)
        lead = next(_leads(case, experiment, path, *conducts, has_memory), None)
        if has_memory and not any(c.changes or c.updates for c in conducts):
            if elsewhere := _state_changed_elsewhere(case, input_sets):
                return elsewhere
    if lead is None:
        if operators := operator_in_module(case, experiment, path):
            return operators
        words = {"reason": "gives other results once it is exported"}
        lead = Kind.OTHER, None, words if attempt.error is None else {}
    kind, line, words = lead
    evidence = _EVIDENCE if attempt.error is None else "It fails in the same way alone."
    found = culprit(kind, path, line and at(line), evidence, attempt.error, **words)
    return [Finding(found, path)]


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
            total > case.rig.memory_budget or len(taps) + len(level) > MAX_TAPS
        ):
            break
        taps.update(level)
    return taps - cuts


def _first_wrong(case: Case, probe: Experiment) -> tuple[str, Difference] | None:
    harness = probe.attempt.trial.module
    assert isinstance(harness, Harness)
    differences = probe.attempt.differences
    events = {str(event): event for event in harness.events}
    for difference in differences:
        event = events.get(difference.name)
        if event and event.side == "out" and not difference.problem:
            error = max(difference.absolute, case.errors.get(event.path, 0.0))
            case.errors[event.path] = error
    wrong = (d for d in differences if not d.close and d.name in events)
    return next(((events[d.name].maker, d) for d in wrong), None)


def _patches_change_results(case: Case, index: int) -> bool:
    if not case.rig.patches:
        return False
    plain = _last_output(case, [(case.whole.originals or case.whole.input_sets)[index]])
    with patches.active(case.rig.patches):
        return _differ(case, plain, _last_output(case, [case.whole.input_sets[index]]))


def _has_memory(case: Case, input_sets: list[InputSet]) -> bool:
    """Whether the last input set gives other results after the first than alone."""
    after = _last_output(case, input_sets)
    return _differ(case, after, _last_output(case, input_sets[-1:]))


def _last_output(case: Case, input_sets: list[InputSet]) -> Any:
    specimen = case.rig.specimen
    with specimen.fresh():
        outputs = [specimen.call(specimen.model, each.copy()) for each in input_sets]
        return copied(outputs[-1])


def _differ(case: Case, first: Any, second: Any) -> bool:
    differences = output_differences(first, second, case.rig.tolerance, 0)
    return not all(difference.close for difference in differences)


def _leads(
    case: Case,
    experiment: Experiment,
    path: str,
    example: Conduct,
    other: Conduct,
    has_memory: bool,
) -> Iterator[Lead]:
    """What the module did that an export cannot follow, the strongest sign first."""
    if has_memory:
        for line in (*other.changes, *example.changes):
            yield Kind.PYTHON_STATE, line, {}
        reason = (
            "keeps state in a tensor, which the program does not carry between calls"
        )
        for line in example.updates:
            yield Kind.LOST_WRITE, line, {"reason": reason}
    if fork := _fork(example.lines, other.lines):
        yield _branch(fork, example), fork, {}
    for (line, value), (_, other_value) in zip(
        example.reads, other.reads, strict=False
    ):
        if value != other_value:
            yield Kind.TRACED_CONSTANT, line, {}
    reading = {line for line, _ in example.reads}
    for warning in experiment.attempt.witness.warnings:
        place, text = warning.place, warning.message
        if path in place.modules and place.location and "boolean" not in text:
            line = place.location.file, place.location.line
            is_value = line in reading or "torch.tensor" in text or "from_numpy" in text
            yield Kind.TRACED_CONSTANT if is_value else Kind.SPECIALISED, line, {}
    if experiment.attempt.outcome == Outcome.MISMATCH:
        for line in example.side_writes:
            if case.rig.exporter.capture == "trace" or ".data" in at(line).text:
                yield Kind.LOST_WRITE, line, {}
    words = {
        "reason": "runs other code while it is exported",
        "advice": "Make both sides of this condition compute the same thing.",
    }
    for line in example.lines:
        if _ASKS_IF_EXPORTING.search(at(line).text):
            yield Kind.OTHER, line, words


def _fork(first: list[Line], second: list[Line]) -> Line | None:
    """The last line that two runs share before they part."""
    if first == second:
        return None
    pairs = enumerate(zip(first, second, strict=False))
    parted = next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))
    return first[parted - 1] if parted else None


def _branch(fork: Line, conduct: Conduct) -> Kind:
    is_loop = at(fork).text.startswith("for ")
    if conduct.reads:
        return Kind.VALUE_AS_SIZE if is_loop else Kind.VALUE_BRANCH
    return Kind.SPECIALISED if is_loop else Kind.SIZE_BRANCH


def _state_changed_elsewhere(case: Case, input_sets: list[InputSet]) -> list[Finding]:
    """The module only reads state. Find the one that writes it."""
    specimen = case.rig.specimen

    def state(path: str) -> object:
        return python_state(case.modules[path])

    with specimen.fresh():
        before = {path: state(path) for path in case.modules}
        specimen.call(specimen.model, input_sets[0].copy())
        changed = [path for path in case.modules if state(path) != before[path]]
    copies = [input_set.copy() for input_set in input_sets]
    place = changed and first_change(specimen, copies, lambda: [*map(state, changed)])
    if not place:
        return []
    evidence = "The results depend on earlier calls, and this line changes the state."
    found = culprit(Kind.PYTHON_STATE, place.modules[0], place.location, evidence)
    return [Finding(found, place.call)]
