"""A search with no harness, for an exporter that reads a module's source."""

from dataclasses import replace

from fxwidgets.blame.case import Case, Finding
from fxwidgets.blame.leads.exceptions import raised_in_model
from fxwidgets.blame.scenes import Replay
from fxwidgets.checking.check import export_and_check
from fxwidgets.checking.export import Attempt
from fxwidgets.checking.request import ExportRequest, Scene
from fxwidgets.faults import catalogue
from fxwidgets.records.events import Progress
from fxwidgets.values.inputs import InputSet


def deepest_failing(case: Case, failed: Attempt) -> list[Finding]:
    """The deepest modules that fail alone, as they are, as the model did."""
    visited = {""}

    def below(path: str, experiment: Attempt) -> list[Finding]:
        findings = []
        for callee in case.callees[path]:
            alone = None if callee in visited else _alone(case, callee)
            visited.add(callee)
            if alone and _is_alike(alone, failed):
                findings += below(callee, alone)
        return (
            findings
            or raised_in_model(case, experiment)
            or [failing_alone(case, path, experiment)]
        )

    return below("", failed)


def _alone(case: Case, path: str) -> Attempt | None:
    """Export a module's first call, with static shapes."""
    scene = Scene((path,))
    recording = case.record(scene)
    first = Replay(path, path, 0)
    calls = (
        {i: v[first] for i, v in recording.values.items() if first in v}
        if recording
        else {}
    )
    if not calls:
        return None
    index = min(calls)
    example = InputSet(*calls[index])
    trial = ExportRequest.static(case.modules[path], example, index)
    case.listen(Progress(f"Exporting {path} alone", (path,)))
    experiment = export_and_check(case.context, trial)
    case.show(experiment, [path], f"{path} alone")
    return replace(experiment, scene=scene, executed={path})


def _is_alike(first: Attempt, second: Attempt) -> bool:
    return first.outcome == second.outcome and type(first.error) is type(second.error)


def failing_alone(case: Case, path: str, experiment: Attempt) -> Finding:
    evidence = "It fails when it is exported alone, and nothing that it calls does."
    fault = catalogue.FAILS_ALONE.format(failure=experiment.failure)
    return Finding(case.culprit(fault, evidence, path, error=experiment.error), path)
