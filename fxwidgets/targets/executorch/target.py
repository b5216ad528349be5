"""``torch.export``, then ``to_edge_transform_and_lower``, then ``to_executorch``."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import torch
from torch.export import ExportedProgram

from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Capture, Target
from fxwidgets.compat.executorch_seams import SEAMS, is_program_manager, managed_graph
from fxwidgets.compat.patching import patched
from fxwidgets.passes.pipelines import Pipeline
from fxwidgets.passes.snapshots import FX
from fxwidgets.targets.executorch.quantizer import int8_quantizer
from fxwidgets.values.inputs import InputSet, describe
from fxwidgets.values.nested import mapped

CAPTURE_OPTIONS = ("strict",)
EDGE_OPTIONS = (
    *("partitioner", "transform_passes", "compile_config"),
    *("constant_methods", "generate_etrecord"),
)
PROGRAM_OPTIONS = ("config",)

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
    whole_model_options = ("constant_methods", "generate_etrecord")
    neutral_options = ("constant_methods", "generate_etrecord")
    writes_weights = False
    int8_quantizer = staticmethod(int8_quantizer)

    def option_names(self) -> Collection[str]:
        return (*CAPTURE_OPTIONS, *EDGE_OPTIONS, *PROGRAM_OPTIONS)

    def with_options(self, options: Mapping[str, Any]) -> Self:
        target = super().with_options(options)
        target.capture = Capture(runs_forward=not options.get("strict"))
        target.pipelines = (_PIPELINE,)
        return target

    def check_setup(self) -> None:
        given = self.options.get("partitioner")
        if not isinstance(given, list | tuple | dict | None):
            raise TypeError(
                "ExecuTorch's `partitioner` is a list, such as [XnnpackPartitioner()], "
                f"or [] for no delegate. It was given {describe(given)}."
            )

    def needs_bounds(self) -> bool:
        return True

    def export(self, request: ExportRequest) -> Program:
        args, kwargs = InputSet(*mapped(_contiguous, request.sample.copy()[:]))
        captured = torch.export.export(
            request.module,
            args,
            kwargs,
            dynamic_shapes=request.dynamic_shapes,
            **self.chosen(CAPTURE_OPTIONS),
        )
        return self.lowered(captured)

    def lowered(self, captured: ExportedProgram) -> Program:
        with root_logger_kept():
            from fxwidgets.compat.executorch_lowering import to_edge
            from fxwidgets.compat.executorch_runtime import load_quantized_kernels
            from fxwidgets.targets.executorch.program import LoweredProgram

            load_quantized_kernels()
            edge = to_edge(captured, self.chosen(EDGE_OPTIONS))
            return LoweredProgram(edge.to_executorch(**self.chosen(PROGRAM_OPTIONS)))

    def chosen(self, names: Collection[str]) -> dict[str, Any]:
        """Those of its options that have these names."""
        return {name: value for name, value in self.options.items() if name in names}

    def adopt(self, raw: object, request: ExportRequest) -> Program | None:
        if not is_program_manager(raw):
            return None
        from fxwidgets.targets.executorch.program import LoweredProgram

        return LoweredProgram(raw)

    @property
    def backend_title(self) -> str:
        return "ExecuTorch"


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
