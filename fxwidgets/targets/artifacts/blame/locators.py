"""The locators of a file's faults."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.blame.recording import OverBudgetError
from fxwidgets.checking.export import ExportResult
from fxwidgets.eager.models import name_of
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.artifacts.blame.explaining import explained
from fxwidgets.targets.artifacts.blame.pairing import ModuleBoundaries
from fxwidgets.targets.artifacts.blame.reproducers import FileScripts
from fxwidgets.targets.artifacts.blame.scopes import resolved_scopes
from fxwidgets.targets.artifacts.blame.search import ValueSearch
from fxwidgets.targets.artifacts.program import ArtifactProgram
from fxwidgets.values.comparing import worst


def wrong_modules(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The modules whose results the file gets wrong, given eager's inputs."""
    program, index = result.program, result.failed_set
    assert isinstance(program, ArtifactProgram)
    assert index is not None
    graph, name = program.artifact.graph, program.title
    options = search.context.options
    if program.artifact.is_quantized and (options.min_sqnr, options.atol) == (
        None,
        None,
    ):
        why = f"{name} is quantised, so every layer differs. Give `min_sqnr=20`"
        return _cannot(search, why)
    if graph is None:
        return _cannot(search, f"{name} is compiled, so its values cannot be read")
    written = {node.scope for node in graph.nodes} - {None}
    if not written:
        return _cannot(search, f"{name} has no node metadata to tell modules by")
    scopes = resolved_scopes(written, search.runner.model)
    if not scopes and written != {""}:
        example = min(filter(None, written))
        return _cannot(search, f"{name} names other modules, such as `{example}`")
    try:
        boundaries = ModuleBoundaries(graph, scopes or {"": ""})
        values = ValueSearch(search, program, graph, boundaries, index)
        return [Finding(found, None) for found in _culprits(search, program, values)]
    except OverBudgetError:
        budget = search.context.options.memory_budget
        message = (
            f"Comparing the modules' values needs more than memory_budget={budget:,} "
            "bytes. Raise it, or use smaller inputs."
        )
        search.context.diagnostics.add("memory-budget", logging.WARNING, message)
        return []


def raising_nodes(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The nodes at which the file's runtime refuses it, or raises."""
    program, error = result.program, result.error
    assert isinstance(program, ArtifactProgram)
    assert error is not None
    artifact, request = program.artifact, result.request
    inputs = {i: program.binding.feed(each) for i, each in request.input_sets.items()}
    culprits = artifact.failing_nodes(error, inputs, search.context)
    if not culprits:
        return _cannot(search, "The error names no node of the file")
    nodes = artifact.graph.nodes if artifact.graph else ()
    written = [*(node.scope for node in nodes), *(found.module for found in culprits)]
    scopes = resolved_scopes(written, search.runner.model)
    failed = request.example if result.failed_set is None else result.failed_set
    scripts, findings = _scripts(search, program, inputs[failed]), []
    for found in culprits:
        path = "" if found.module == "" else scopes.get(found.module or "")
        kind = None if path is None else name_of(search.modules[path])
        found = replace(found, module=path, module_type=kind)
        findings.append(Finding(scripts.running(found), None))
    return findings


def _culprits(
    search: ModuleSearch, program: ArtifactProgram, values: ValueSearch
) -> list[Culprit]:
    if not values.recurs:
        return _cannot(
            search,
            "The file agrees when its nodes run as they stand, on a first call. So the "
            "runtime's optimiser, or state that a call leaves, makes the difference",
        )
    wrong, is_mended = values.wrong_values()
    if not wrong:
        if (largest := worst(values.own.values())) is None:
            return _cannot(search, "None of the file's values fits a module's result")
        return _cannot(
            search,
            "Given eager's inputs, every module that could be compared agrees. The "
            f"worst: {largest}. So small errors add up, or the outputs are in another "
            "order",
        )
    if not is_mended:
        _cannot(
            search, "With eager's results for these modules, the file still differs"
        )
    scripts, culprits = _scripts(search, program, values.inputs), dict[Any, Culprit]()
    for name, found in explained(search, values, wrong, is_mended=is_mended):
        if (key := (found.module, found.line, found.op)) not in culprits:
            fed, expected = values.fed(values.cuts(name)), values.pairs[name].value
            culprits[key] = scripts.comparing(found, name, fed, expected)
    return [*culprits.values()]


def _scripts(
    search: ModuleSearch, program: ArtifactProgram, inputs: Sequence[Any]
) -> FileScripts:
    room = search.context.options.memory_budget // 4
    return FileScripts(program.artifact, inputs, room)


def _cannot(search: ModuleSearch, why: str) -> list[Any]:
    """Say on the card why no module, or no further one, can be blamed."""
    search.context.diagnostics.add("untested", logging.WARNING, f"{why}.")
    return []
