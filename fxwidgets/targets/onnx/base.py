"""What the two ONNX exporters share: their locators and their base class.

The locators import the searches on use, since those need the ``onnx`` extra.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch

from fxwidgets.blame.locators.exceptions import located
from fxwidgets.blame.module_search import Finding, Locator, ModuleSearch
from fxwidgets.checking.check import check
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult, export
from fxwidgets.checking.programs import GraphProgram, Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Target, keywords_of
from fxwidgets.compat.errors import (
    failing_script_node,
    is_conversion_error,
    needed_opset,
)
from fxwidgets.compat.messages import explanation
from fxwidgets.compat.stacks import user_location
from fxwidgets.eager.places import Place, place_of_lines
from fxwidgets.faults import catalogue
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.culprits import Kind
from fxwidgets.records.report import Outcome
from fxwidgets.targets.onnx.inputs import OnnxInputs
from fxwidgets.targets.onnx.pipelines import is_onnx_model
from fxwidgets.targets.onnx.program import OnnxProgram


def untranslated_operators(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The model was captured, and lowering or translating it raised."""
    captured, error = result.observer.captured, result.error
    if captured is None or error is None or not is_conversion_error(error):
        return []
    from fxwidgets.targets.onnx.searches.untranslated import untranslated

    return search.findings_of(result, partial(untranslated, captured, error))


def raised_at_script_node(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """TorchScript's exporter raised at a node that has a source location."""
    error = result.error
    node = error and failing_script_node(error)
    if error is None or not node:
        return []
    place = place_of_lines(node[1], search.context.paths)
    if isinstance(search.runner.model, torch.jit.ScriptModule):  # It has no source.
        place = Place(("",), None, user_location(node[1]))
    if place is None:
        return []
    operator = node[0].replace("::", ".")
    opset = needed_opset(error)
    fault = catalogue.OPSET_TOO_OLD if opset else catalogue.UNSUPPORTED_BY_EXPORTER
    fault = fault.format(
        operator=operator,
        backend="ONNX",
        alternative="onnx_dynamo",
        opset=opset,
        error=explanation(error),
    )
    evidence = "The exporter failed at a node that this line made."
    return located(search, result, place, fault, evidence, op=operator)


def unrunnable_operators(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """onnxruntime cannot load or run the model."""
    captured = result.observer.captured
    if result.error is None or not isinstance(result.program, OnnxProgram):
        return []
    # A trace that runs on its example but not on other sizes has no bad operator.
    if captured is None and result.failed_set not in (None, result.request.example):
        return []
    from fxwidgets.targets.onnx.searches.unrunnable import unrunnable

    again = partial(_recorded, search.context, result.request)
    find = partial(unrunnable, result.program, captured, result.error, again)
    findings = search.findings_of(result, find)
    if captured is None:  # A node may only be handed a shape that the trace froze.
        findings = [
            f
            for f in findings
            if f.culprit.kind != Kind.OPERATOR_CRASH or (f.stub,) == result.plan.roots
        ]
    return [f for f in findings if f.stub in search.modules or f.culprit.pass_name]


def named_by_runtime(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """onnxruntime's error names a node of a model that TorchScript's exporter made."""
    if result.error is None or not isinstance(result.program, OnnxProgram):
        return []
    from fxwidgets.targets.onnx.searches.named_node import raising_node

    find = partial(raising_node, result.program, result.error)
    findings = []
    for finding in search.findings_of(result, find):
        # A node's name lacks the ancestors that this export did not call.
        ending = f".{finding.stub}"
        paths = [p for p in result.executed or () if f".{p}".endswith(ending)]
        if len(paths) == 1:
            findings.append(
                Finding(replace(finding.culprit, module=paths[0]), paths[0])
            )
    return findings


def wrong_results(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The captured program is right, so a step on the way to ONNX goes wrong."""
    captured, program = result.observer.captured, result.program
    if captured is None or not isinstance(program, OnnxProgram):
        return []
    if not isinstance(program.raw, torch.onnx.ONNXProgram):
        return []
    before = ExportResult(result.request, result.observer)
    before.program = GraphProgram(captured)
    check(search.context, before)
    if before.failed:
        return []
    from fxwidgets.targets.onnx.searches.stages import wrong_stages

    again = partial(_recorded, search.context, result.request)
    return search.findings_of(result, partial(wrong_stages, program, captured, again))


def _recorded(context: RunContext, request: ExportRequest) -> Recorder:
    """Export again, keeping a runnable copy of the graph after each pass."""
    recorder = context.recorder(runnable=True)
    export(context.with_options(check=False), request, recorder)
    return recorder


_LOCATORS: Mapping[Outcome, Sequence[Locator]] = {
    Outcome.EXPORT_FAILED: (untranslated_operators, raised_at_script_node),
    Outcome.RUN_FAILED: (unrunnable_operators,),
    Outcome.MISMATCH: (wrong_results,),
}


class OnnxTarget(Target):
    """An exporter behind ``torch.onnx.export``, whose models run in onnxruntime."""

    packages = ("onnx", "onnxscript", "onnxruntime")
    extra = "onnx"
    whole_model_options = ("f", "input_names", "output_names", "dynamic_axes")
    neutral_options = (
        *("f", "input_names", "output_names", "verbose", "report", "artifacts_dir"),
        *("profile", "dump_exported_program", "custom_translation_table"),
    )
    takes_axis_names = True

    def option_names(self) -> Collection[str]:
        return keywords_of(torch.onnx.export)

    def adopt(self, raw: object, request: ExportRequest) -> Program | None:
        if not is_onnx_model(raw):
            return None
        return OnnxProgram(raw, self._inputs(request))

    def _inputs(self, request: ExportRequest) -> OnnxInputs:
        """The inputs of a model that ``torch.onnx.export`` makes for the request."""
        return OnnxInputs(
            request.module,
            request.sample,
            self.options.get("input_names"),
            numbers=request.integers,
            by_signature=self._has_dynamic_axes,
        )

    @property
    def _has_dynamic_axes(self) -> bool:
        return self.options.get("dynamic_axes") is not None

    def locators(self, outcome: Outcome) -> Sequence[Locator]:
        return _LOCATORS[outcome]
