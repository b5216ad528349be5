"""``torch.export``, then ``to_edge_transform_and_lower``, then ``to_executorch``."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any, Self

import torch
from torch.fx import Node

from fxwidgets.blame.module_search import Finding, Locator, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.export_script.axes import ScriptAxes
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Capture, Remedy, Target
from fxwidgets.compat.executorch_seams import SEAMS, is_program_manager, managed_graph
from fxwidgets.compat.patching import patched
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.eager.shape_specs import tensors_of
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.passes.pipelines import Pipeline
from fxwidgets.passes.snapshots import FX
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.report import Outcome
from fxwidgets.targets.executorch import locators, scripts
from fxwidgets.targets.executorch.advice import advice
from fxwidgets.targets.executorch.options import CAPTURE, EDGE, PROGRAM, chosen
from fxwidgets.targets.executorch.quantizer import int8_quantizer
from fxwidgets.values.inputs import InputSet, describe
from fxwidgets.values.nested import mapped

_PIPELINE = Pipeline(
    "executorch", SEAMS, [replace(FX, find=managed_graph)], requires="executorch.exir"
)


class ExecuTorch(Target):
    name = "executorch"
    title = "ExecuTorch"
    packages = ("executorch",)
    extra = "executorch"
    # It takes seconds to import, so a user's exporter is not assumed to call it.
    pipelines = (replace(_PIPELINE, if_imported=True),)
    capture = Capture(needs_data=True)  # A delegate packs the weights.
    whole_model_options = ("constant_methods", "generate_etrecord")
    neutral_options = ("constant_methods", "generate_etrecord")
    writes_weights = False
    int8_quantizer = staticmethod(int8_quantizer)

    def option_names(self) -> Collection[str]:
        return (*CAPTURE, *EDGE, *PROGRAM)

    def with_options(self, options: Mapping[str, Any]) -> Self:
        target = super().with_options(options)
        target.capture = replace(self.capture, runs_forward=not options.get("strict"))
        target.pipelines = (_PIPELINE,)
        return target

    def check_setup(self) -> None:
        given = self.options.get("partitioner")
        if not isinstance(given, list | tuple | dict | None):
            raise TypeError(
                "ExecuTorch's `partitioner` is a list, such as [XnnpackPartitioner()], "
                f"or [] for no delegate. It was given {describe(given)}."
            )
        # During an export, it would import torch's functions as they are patched.
        with DiagnosticLog().capturing(), root_logger_kept():
            import_module("fxwidgets.targets.executorch.program")

    def needs_bounds(self) -> bool:
        return True

    def export(self, request: ExportRequest) -> Program:
        args, kwargs = InputSet(*mapped(_contiguous, request.sample.copy()[:]))
        captured = torch.export.export(
            request.module,
            args,
            kwargs,
            dynamic_shapes=request.dynamic_shapes,
            **chosen(self.options, CAPTURE),
        )
        with root_logger_kept():
            from fxwidgets.compat.executorch_lowering import to_edge
            from fxwidgets.targets.executorch.program import LoweredProgram

            edge = to_edge(captured, chosen(self.options, EDGE))
            return LoweredProgram(edge.to_executorch(**chosen(self.options, PROGRAM)))

    def adopt(self, raw: object, request: ExportRequest) -> Program | None:
        if not is_program_manager(raw):
            return None
        from fxwidgets.targets.executorch.program import LoweredProgram

        return LoweredProgram(raw)

    @property
    def backend_title(self) -> str:
        return "ExecuTorch"

    def locators(self, outcome: Outcome) -> Sequence[Locator]:
        is_wrong = outcome == Outcome.MISMATCH
        other = locators.unsaved_state if is_wrong else locators.unsupported_operators
        return locators.specialised_in_lowering, other

    def find_operators(
        self, search: ModuleSearch, result: ExportResult
    ) -> list[Finding]:
        return locators.faulty_operators(search, result)

    def advice(self, fault: Fault, node: Node | None) -> str | None:
        return advice(fault, node)

    def remedies(self, culprit: Culprit) -> Iterator[Remedy]:
        from fxwidgets.compat.executorch_lowering import without_verifier

        if culprit.advice == catalogue.SPECIALISED_BY_VERIFIER.advice:
            yield Remedy(
                "Turn ExecuTorch's verifier off", without_verifier(self.options)
            )

    def script(self, script: Script) -> str:
        steps, program = scripts.lowering(script, "module", self.options)
        function = scripts.executorch_function(script, program)
        return f"{scripts.made_contiguous(script)}\n{steps}\nexported = {function}"

    def export_source(self, script: Script, axes: ScriptAxes) -> list[str]:
        steps, program = scripts.lowering(script, "model", self.options)
        is_ready = all(t.is_contiguous() for t in tensors_of(axes.request.sample))
        layout = [] if is_ready else [scripts.made_contiguous(script)]
        return [*layout, axes.define_shapes(script), f"{steps}\nreturn {program}"]

    def load_source(self, script: Script, request: ExportRequest) -> str:
        return scripts.executorch_function(script, "program")


def _contiguous(leaf: Any) -> Any:
    is_dense = isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
    return leaf.contiguous() if is_dense else leaf


@contextmanager
def root_logger_kept() -> Iterator[None]:
    """ExecuTorch configures the root logger, on import and whenever it logs to it."""
    with patched(
        logging.root, "handlers", lambda own: own or [logging.StreamHandler()]
    ):
        yield
