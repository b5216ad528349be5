"""Why a module does not do in the export what it does in eager mode."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from fxwidgets.blame.case import Case, Finding
from fxwidgets.blame.leads.guards import broken_guards, finding_at
from fxwidgets.blame.watching import (
    Conduct,
    Line,
    at,
    first_change,
    python_state,
    watch,
)
from fxwidgets.checking.export import Attempt
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.records.report import Outcome
from fxwidgets.values.inputs import InputSet

_ASKS_IF_EXPORTING = re.compile(r"\bis_(\w*(export|compil|trac|script)\w*)\(")
_EVIDENCE = "Its inputs agree with eager's, and its results are the first that do not."

Sign = tuple[Fault, Line | None]
"""A fault that an eager run points to, and its line."""


def explain(case: Case, experiment: Attempt, path: str, failed: int) -> list[Finding]:
    """The finding for a module that is known to go wrong on input set ``failed``."""
    for guard in broken_guards(replace(experiment, failed_set=failed)):
        if guard.is_direct and path in guard.place.modules:
            own = replace(guard, place=replace(guard.place, modules=(path,), call=path))
            return finding_at(case, experiment, own)
    if _patches_change_results(case, failed):
        return [Finding(case.culprit(catalogue.WRONG_PATCH, _EVIDENCE, path), path)]
    input_sets = [case.whole.input_sets[i] for i in (experiment.trial.example, failed)]
    with case.context.patched(), case.eager.guise():
        example, other = watch(case.context.specimen, path, input_sets)
        has_memory = _has_memory(case, input_sets)
        kept = [*_kept_state(example, other)] if has_memory else []
        if has_memory and not kept and (found_elsewhere := _writer(case, input_sets)):
            return found_elsewhere
    # The strongest sign first.
    signs = chain(
        kept,
        _differences_between(example, other),
        _tracer_warnings(experiment, path, example),
        _hidden_from_export(case, experiment, example),
    )
    sign = next(signs, None)
    if sign is None and (operators := case.find_operators(experiment, path)):
        return operators
    vague = catalogue.WRONG_ONCE_EXPORTED.format(failure=experiment.failure)
    fault, line = sign or (vague, None)
    evidence = (
        _EVIDENCE if experiment.error is None else "It fails in the same way alone."
    )
    found = case.culprit(
        fault, evidence, path, line and at(line), error=experiment.error
    )
    return [Finding(found, path)]


def _kept_state(example: Conduct, other: Conduct) -> Iterator[Sign]:
    for line in (*other.changes, *example.changes):
        yield catalogue.PYTHON_STATE, line
    for line in example.updates:
        yield catalogue.LOST_TENSOR_STATE, line


def _differences_between(example: Conduct, other: Conduct) -> Iterator[Sign]:
    """Where Python took another way, or got another value, than on the example."""
    if fork := _fork(example.lines, other.lines):
        yield _branch(fork, example), fork
    for (line, value), (_, other_value) in zip(
        example.reads, other.reads, strict=False
    ):
        if value != other_value:
            yield catalogue.TRACED_CONSTANT, line


def _tracer_warnings(
    experiment: Attempt, path: str, example: Conduct
) -> Iterator[Sign]:
    reading = {line for line, _ in example.reads}
    for warning in experiment.witness.warnings:
        place, text = warning.place, warning.message
        if path in place.modules and place.location and "boolean" not in text:
            line = place.location.file, place.location.line
            is_value = line in reading or "torch.tensor" in text or "from_numpy" in text
            yield catalogue.TRACED_CONSTANT if is_value else catalogue.SPECIALISED, line


def _hidden_from_export(
    case: Case, experiment: Attempt, example: Conduct
) -> Iterator[Sign]:
    for line in example.side_writes if experiment.outcome == Outcome.MISMATCH else ():
        if case.context.target.capture.loses_view_writes or ".data" in at(line).text:
            yield catalogue.LOST_WRITE, line
    for line in () if case.eager.can_pretend else example.lines:
        if _ASKS_IF_EXPORTING.search(at(line).text):
            yield catalogue.EXPORT_ONLY_BRANCH, line


def _patches_change_results(case: Case, index: int) -> bool:
    if not case.context.options.patches:
        return False
    plain = case.eager.last_output([case.whole.eager_input_sets[index]])
    with case.context.patched():
        return case.eager.differ(
            plain, case.eager.last_output([case.whole.input_sets[index]])
        )


def _has_memory(case: Case, input_sets: list[InputSet]) -> bool:
    """Whether the last input set gives other results after the first than alone."""
    after = case.eager.last_output(input_sets)
    return case.eager.differ(after, case.eager.last_output(input_sets[-1:]))


def _fork(first: list[Line], second: list[Line]) -> Line | None:
    """The last line that two runs share before they part."""
    if first == second:
        return None
    pairs = enumerate(zip(first, second, strict=False))
    parted = next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))
    return first[parted - 1] if parted else None


def _branch(fork: Line, conduct: Conduct) -> Fault:
    is_loop = at(fork).text.startswith("for ")
    if conduct.reads:
        return catalogue.VALUE_AS_SIZE if is_loop else catalogue.VALUE_BRANCH
    return catalogue.SPECIALISED if is_loop else catalogue.SIZE_BRANCH


def _writer(case: Case, input_sets: list[InputSet]) -> list[Finding]:
    """The module only reads state. Find the one that writes it."""
    specimen = case.context.specimen

    def state(path: str) -> object:
        return python_state(case.modules[path])

    with specimen.fresh():
        before = {path: state(path) for path in case.modules}
        specimen.run(input_sets[0])
        changed = [path for path in case.modules if state(path) != before[path]]
    copies = [input_set.copy() for input_set in input_sets]
    place = changed and first_change(specimen, copies, lambda: [*map(state, changed)])
    if not place:
        return []
    evidence = "The results depend on earlier calls, and this line changes the state."
    found = case.culprit(
        catalogue.PYTHON_STATE, evidence, place.modules[0], place.location
    )
    return [Finding(found, place.call)]
