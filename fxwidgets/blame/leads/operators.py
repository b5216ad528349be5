"""Faults of an operator or a pass, which the searches over nodes find."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from fxwidgets.bisection import operators
from fxwidgets.blame.case import Case, Experiment, Finding
from fxwidgets.blame.scenes import Scene
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.exporters import programs
from fxwidgets.exporters.attempt import Attempt, attempt, check
from fxwidgets.exporters.fx import FX
from fxwidgets.exporters.results import input_names
from fxwidgets.faults import catalogue
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.report import Outcome
from fxwidgets.values.inputs import InputSet


def untranslated(case: Case, experiment: Experiment) -> list[Finding]:
    done = experiment.attempt
    if done.witness.captured is None or done.error is None:
        return []
    if type(done.error).__name__ != "ConversionError":
        return []
    search = partial(
        operators.untranslated_operators, done.witness.captured, done.error
    )
    return _asked(case, done, search)


def unrunnable(case: Case, experiment: Experiment) -> list[Finding]:
    done, captured = experiment.attempt, experiment.attempt.witness.captured
    # A trace that runs on its example but not on other sizes has no bad operator.
    has_run = done.failed_set not in (None, done.trial.example)
    if done.error is None or not programs.is_onnx(done.program):
        return []
    if captured is None and has_run:
        return []
    model = done.program if captured else programs.onnx_model(done.program)
    search = partial(operators.unrunnable_operators, model, captured, done.error)
    findings = _asked(case, done, search)
    return [f for f in findings if f.cut in case.modules or f.culprit.pass_name]


def wrong_in_onnx(case: Case, experiment: Experiment) -> list[Finding]:
    """The captured program is right, so it is the way to ONNX that goes wrong."""
    done, captured = experiment.attempt, experiment.attempt.witness.captured
    is_onnx_program = programs.is_onnx(done.program) and hasattr(done.program, "model")
    if captured is None or not is_onnx_program:
        return []
    before = Attempt(done.trial, done.witness, program=captured)
    check(case.rig, before)
    if before.outcome != Outcome.OK:
        return []

    def export_again() -> Recorder:
        recorder = case.rig.recorder(runnable=True)
        attempt(replace(case.rig, check=False), done.trial, recorder)
        return recorder

    search = partial(operators.wrong_onnx_operators, done.program, captured)
    return _asked(case, done, lambda inquiry: search(inquiry, export_again))


def wrong_when_compiled(case: Case, experiment: Experiment) -> list[Finding]:
    is_compiled = case.rig.exporter.capture == "compile"
    return _minimized(case, experiment.attempt) if is_compiled else []


def operator_in_module(case: Case, experiment: Experiment, path: str) -> list[Finding]:
    """Search the nodes of one module, which is known to be at fault."""
    scene = Scene((path,), experiment.scene.cuts)
    alone = experiment if experiment.scene == scene else case.experiment(scene)
    if alone is None or not alone.failed:
        return []
    if case.rig.exporter.capture == "export":
        return wrong_in_onnx(case, alone) if alone.attempt.error is None else []
    return _minimized(case, alone.attempt)


def _minimized(case: Case, done: Attempt) -> list[Finding]:
    """Capture the trial with ``torch.export``, and give the exporter slices of it."""
    plain = replace(case.rig, exporter=FX, exporter_kwargs={}, passes=())
    captured = attempt(plain, done.trial)
    if captured.outcome != Outcome.OK:
        return []
    is_plain_inductor = (
        case.rig.exporter.name == "inductor" and not case.rig.exporter_kwargs
    )
    backend = "inductor" if is_plain_inductor else _as_backend(case)
    search = partial(operators.wrong_compiled_operators, captured.program, backend)
    return _asked(case, done, search)


def _as_backend(case: Case) -> Callable[..., Any]:
    rig = case.rig

    def backend(
        graph: torch.fx.GraphModule, inputs: Sequence[Any]
    ) -> Callable[..., Any]:
        example = InputSet(tuple(inputs), {})
        program = rig.exporter.export(
            graph,
            example.copy().args,
            kwargs={},
            dynamic_shapes=None,
            **rig.exporter_kwargs,
        )

        def run(*args: Any) -> Any:
            with programs.loaded(
                program, example, input_names(graph, example, None)
            ) as call:
                return call(*args)

        return run

    backend.__name__ = rig.exporter.name
    return backend


def _asked(
    case: Case, done: Attempt, search: Callable[[operators.Inquiry], list[Culprit]]
) -> list[Finding]:
    """What a search over the nodes of an attempt finds."""
    rig, trial, log = case.rig, done.trial, DiagnosticLog(logging.DEBUG)
    culprits = search(
        operators.Inquiry(
            {trial.example: trial.input_sets[trial.example], **trial.input_sets},
            rig.exporter_kwargs,
            rig.tolerance,
            rig.memory_budget,
            case.listen,
            log,
            has_data=rig.specimen.weightless is None,
        )
    )
    for found in log.result():
        rig.diagnostics.keep(found)
    if not culprits and any(d.rule == "accumulated-rounding" for d in log.result()):
        evidence = "Fed eager's values, every operator agrees as well as its dtype can."
        culprits = [case.culprit(catalogue.ROUNDING, evidence)]
    return [Finding(found, found.module) for found in culprits]
