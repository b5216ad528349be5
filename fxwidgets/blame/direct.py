"""A search with no harness, for an exporter that reads a module's source."""

from fxwidgets.blame.case import Case, Experiment, Finding
from fxwidgets.blame.leads.exceptions import raised_in_model
from fxwidgets.blame.scenes import Replay, Scene
from fxwidgets.checking.attempt import attempt
from fxwidgets.checking.request import ExportRequest
from fxwidgets.faults import catalogue
from fxwidgets.records.events import Progress
from fxwidgets.values.inputs import InputSet


def deepest_failing(case: Case, failed: Experiment) -> list[Finding]:
    """The deepest modules that fail alone, as they are, as the model did."""
    visited = {""}

    def below(path: str, experiment: Experiment) -> list[Finding]:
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


def _alone(case: Case, path: str) -> Experiment | None:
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
    done = attempt(case.rig, trial)
    case.show(done, [path], f"{path} alone")
    return Experiment(scene, done, recording)


def _is_alike(one: Experiment, other: Experiment) -> bool:
    first, second = one.attempt, other.attempt
    return first.outcome == second.outcome and type(first.error) is type(second.error)


def failing_alone(case: Case, path: str, experiment: Experiment) -> Finding:
    done = experiment.attempt
    evidence = "It fails when it is exported alone, and nothing that it calls does."
    fault = catalogue.FAILS_ALONE.format(failure=done.failure)
    return Finding(case.culprit(fault, evidence, path, error=done.error), path)
