"""ONNX's own locators. They import the searches on use, which need the extra."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch

from fxwidgets.blame.case import Case, Finding, Lead
from fxwidgets.blame.leads.exceptions import located
from fxwidgets.checking.check import check
from fxwidgets.checking.export import Attempt, export
from fxwidgets.checking.programs import GraphProgram
from fxwidgets.compat.errors import failing_script_node, is_conversion_error
from fxwidgets.faults import catalogue
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.report import Outcome
from fxwidgets.targets.onnx.program import OnnxProgram
from fxwidgets.tracing.places import place_of_lines


def untranslated_operators(case: Case, experiment: Attempt) -> list[Finding]:
    """The model was captured, and lowering or translating it raised."""
    captured = experiment.witness.captured
    if (
        captured is None
        or experiment.error is None
        or not is_conversion_error(experiment.error)
    ):
        return []
    from fxwidgets.targets.onnx.searches.untranslated import untranslated

    return case.findings_of(
        experiment, partial(untranslated, captured, experiment.error)
    )


def raised_at_script_node(case: Case, experiment: Attempt) -> list[Finding]:
    """TorchScript's exporter was translating a node, which knows its lines."""
    error = experiment.error
    node = error and failing_script_node(error)
    place = node and place_of_lines(node[1], case.context.paths)
    if error is None or not node or not place:
        return []
    operator = node[0].replace("::", ".")
    fault = catalogue.UNSUPPORTED_BY_EXPORTER.format(
        operator=operator, backend="ONNX", alternative="onnx_dynamo"
    )
    evidence = "The exporter failed at a node that this line made."
    return located(case, experiment, place, fault, evidence, op=operator)


def unrunnable_operators(case: Case, experiment: Attempt) -> list[Finding]:
    """onnxruntime cannot load or run the model."""
    captured = experiment.witness.captured
    if experiment.error is None or not isinstance(experiment.program, OnnxProgram):
        return []
    # A trace that runs on its example but not on other sizes has no bad operator.
    if captured is None and experiment.failed_set not in (
        None,
        experiment.trial.example,
    ):
        return []
    from fxwidgets.targets.onnx.searches.unrunnable import unrunnable

    search = partial(unrunnable, experiment.program, captured, experiment.error)
    findings = case.findings_of(experiment, search)
    return [f for f in findings if f.cut in case.modules or f.culprit.pass_name]


def wrong_results(case: Case, experiment: Attempt) -> list[Finding]:
    """The captured program is right, so a step on the way to ONNX goes wrong."""
    captured = experiment.witness.captured
    program = experiment.program
    if captured is None or not isinstance(program, OnnxProgram):
        return []
    if not isinstance(program.raw, torch.onnx.ONNXProgram):
        return []
    before = Attempt(
        experiment.trial, experiment.witness, program=GraphProgram(captured)
    )
    check(case.context, before)
    if before.outcome != Outcome.OK:
        return []
    from fxwidgets.targets.onnx.searches.stages import wrong_numbers

    def export_again() -> Recorder:
        recorder = case.context.recorder(runnable=True)
        export(case.context.with_options(check=False), experiment.trial, recorder)
        return recorder

    return case.findings_of(
        experiment, partial(wrong_numbers, program, captured, export_again)
    )


LOCATORS: Mapping[Outcome, Sequence[Lead]] = {
    Outcome.EXPORT_FAILED: (untranslated_operators, raised_at_script_node),
    Outcome.RUN_FAILED: (unrunnable_operators,),
    Outcome.MISMATCH: (wrong_results,),
}
