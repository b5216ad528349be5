"""The Python side effects and branches that make a module differ once exported."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from fxwidgets.blame import line_traces
from fxwidgets.blame.eager_paths import follow
from fxwidgets.blame.line_traces import Line, LineTrace
from fxwidgets.blame.locators.guards import finding_at, findings_in_module
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.guards import Guards
from fxwidgets.compat.modules import forward_hooks
from fxwidgets.compat.stacks import function_lines, location
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.records.report import Outcome
from fxwidgets.records.source import Location
from fxwidgets.values.inputs import InputSet

_ASKS_IF_EXPORTING = re.compile(r"\bis_(\w*(export|compil|trac|script)\w*)\(")
_EVIDENCE = "Its inputs agree with eager's, and its results are the first that do not."

Candidate = tuple[Fault, Line | None]
"""A fault that an eager run points to, and its line."""


def explain(
    search: ModuleSearch, result: ExportResult, path: str, failed: int
) -> list[Finding]:
    """The finding for a module that is known to fail on input set ``failed``."""
    broken = [
        replace(guard, place=replace(guard.place, modules=(path,), call=path))
        for guard in Guards(result).broken(failed)
        if path in guard.place.modules
    ]
    if direct := [guard for guard in broken if guard.is_direct]:
        return findings_in_module(search, result, direct[0], direct)
    if _patches_change_results(search, failed):
        return [search.finding(catalogue.WRONG_PATCH, _EVIDENCE, path, stub=path)]
    indices = result.request.example, failed
    input_sets = [search.request.input_sets[index] for index in indices]
    with search.context.patched(), search.eager.export_flags():
        example, other = line_traces.trace_module(search.runner, path, input_sets)
        first, second = (follow(search.runner, each) for each in input_sets)
        forks = [fork for fork in first.forks_and_loops(second) if fork[0].call == path]
        after = search.eager.last_output(input_sets)
        alone = search.eager.last_output(input_sets[-1:])
        is_stateful = search.eager.differ(after, alone)
        changes = [*_state_changes(example, other)] if is_stateful else []
        if is_stateful and not changes and (found := _state_writer(search, input_sets)):
            return found
        if is_stateful and not changes:
            twice = line_traces.trace_module(search.runner, path, input_sets[:1] * 2)
            changes = [*_changed_numbers(*twice)]
    # The strongest sign first.
    candidates = chain(
        changes,
        [_branch(p.location, loop, example, other) for p, loop in forks if p.location],
        _changed_reads(example, other),
        _tracer_warnings(result, example, other),
        _hidden_from_export(search, result, example),
    )
    candidate = next(candidates, None)
    if candidate is None and (operators := search.find_operators(result, path)):
        return operators
    if candidate is None and broken:  # An operator added it.
        return finding_at(search, result, broken[0])
    unknown = catalogue.WRONG_ONCE_EXPORTED.format(failure=result.failure)
    fault, line = candidate or (unknown, None)
    path = _hook_owner(search, path, line) or path
    evidence = _EVIDENCE if result.error is None else "It fails in the same way alone."
    fields = {"location": line and location(*line), "error": result.error}
    return [search.finding(fault, evidence, path, stub=path, **fields)]


def _state_changes(example: LineTrace, other: LineTrace) -> Iterator[Candidate]:
    for line in (*other.changes, *example.changes):
        yield catalogue.PYTHON_STATE, line
    for line in example.updates:
        yield catalogue.LOST_TENSOR_STATE, line


def _changed_reads(example: LineTrace, other: LineTrace) -> Iterator[Candidate]:
    for (line, first), (_, second) in zip(example.reads, other.reads, strict=False):
        if first != second:
            yield catalogue.TRACED_CONSTANT, line


def _changed_numbers(first: LineTrace, again: LineTrace) -> Iterator[Candidate]:
    """Python numbers that differ between two calls on the same inputs."""
    for (line, one), (_, other) in zip(first.numbers, again.numbers, strict=False):
        if one != other:
            yield catalogue.UNREPEATABLE_NUMBER, line


def _tracer_warnings(
    result: ExportResult, example: LineTrace, other: LineTrace
) -> Iterator[Candidate]:
    lines, reading = {*example.lines}, {line for line, _ in example.reads}
    varying = {line for line, _ in {*example.numbers} ^ {*other.numbers}}
    for warning in result.observer.warnings:
        at, text = warning.place.location, warning.message
        if at is None or (line := (at.file, at.line)) not in lines or "boolean" in text:
            continue
        is_constant = "torch.tensor" in text
        if line in reading or "from_numpy" in text or (is_constant and line in varying):
            yield catalogue.TRACED_CONSTANT, line
        elif not is_constant:  # A literal is meant to be one.
            yield catalogue.SPECIALISED, line


def _hook_owner(search: ModuleSearch, caller: str, line: Line | None) -> str | None:
    """The callee whose hook has the line. A hook runs outside its ``forward``."""
    for path in search.callees[caller] if line else ():
        for found in map(function_lines, forward_hooks(search.modules[path])):
            if found and line and found[0] == line[0] and line[1] in found[1]:
                return path
    return None


def _hidden_from_export(
    search: ModuleSearch, result: ExportResult, example: LineTrace
) -> Iterator[Candidate]:
    loses_writes = search.context.target.capture.loses_view_writes
    can_lose = example.writes and result.outcome == Outcome.MISMATCH
    for line in example.alias_writes if can_lose else ():
        if loses_writes or ".data" in location(*line).text:
            yield catalogue.LOST_WRITE, line
    for line in () if search.eager.ignores_export_flags else example.lines:
        if _ASKS_IF_EXPORTING.search(location(*line).text):
            yield catalogue.EXPORT_ONLY_BRANCH, line


def _patches_change_results(search: ModuleSearch, index: int) -> bool:
    if not search.context.options.patches:
        return False
    plain = search.eager.last_output([search.request.eager_input_sets[index]])
    with search.context.patched():
        patched = search.eager.last_output([search.request.input_sets[index]])
        return search.eager.differ(plain, patched)


def _branch(
    fork: Location, is_loop: bool, example: LineTrace, other: LineTrace
) -> Candidate:
    line = fork.file, fork.line
    ran = example.lines
    earlier = {*ran[: len(ran) - ran[::-1].index(line)]} if line in ran else {line}
    read = {at for at, _ in {*example.reads} ^ {*other.reads}}
    if read & earlier:
        return catalogue.VALUE_AS_SIZE if is_loop else catalogue.VALUE_BRANCH, line
    if is_loop:
        return catalogue.UNROLLED_LOOP, line
    is_cache = bool(example.changes) != bool(other.changes)
    return catalogue.CACHED_BY_SIZE if is_cache else catalogue.SIZE_BRANCH, line


def _state_writer(search: ModuleSearch, input_sets: list[InputSet]) -> list[Finding]:
    """Find the module that writes the state which the failing module only reads."""
    runner = search.runner

    def state(path: str) -> object:
        return line_traces.python_state(search.modules[path])

    with runner.fresh():
        before = {path: state(path) for path in search.modules}
        runner.run(input_sets[0])
        changed = [path for path in search.modules if state(path) != before[path]]
    if not changed:
        return []
    copies = [input_set.copy() for input_set in input_sets]
    place = line_traces.first_change(runner, copies, lambda: [*map(state, changed)])
    if place is None:
        return []
    evidence = "The results depend on earlier calls, and this line changes the state."
    fault, path, line = catalogue.PYTHON_STATE, place.modules[0], place.location
    return [search.finding(fault, evidence, path, stub=place.call, location=line)]
