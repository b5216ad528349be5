"""The stage after the verdict: lowering a program to Core ATen, for its passes."""

import logging

from fxwidgets.checking.context import RunContext
from fxwidgets.compat.errors import failing_node, is_view_error
from fxwidgets.compat.fx_nodes import node_location, node_module
from fxwidgets.diagnostics import summary, traceback_text
from fxwidgets.eager import interrupts
from fxwidgets.faults import catalogue
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.diagnostics import Section
from fxwidgets.running.report_builder import ReportBuilder


def decompose(
    context: RunContext, builder: ReportBuilder, recorder: Recorder, group: int
) -> None:
    """A failure is a diagnostic, and leaves the outcome as it is."""
    builder.begin("Decomposing to Core ATen")
    try:
        with context.runner.fresh(), recorder.recording(group):
            builder.report.groups[group].program.run_decompositions()
    except Exception as error:
        _note_failure(context, builder, error)
    builder.found(passes=recorder.log)


def _note_failure(
    context: RunContext, builder: ReportBuilder, error: Exception
) -> None:
    interrupts.stop_if_asked(error)
    node = failing_node(error)
    where = f" in {node_module(node) or 'the model'}" if node else ""
    advice = f" {catalogue.VIEW_LAYOUT.advice}" if is_view_error(error) else ""
    context.diagnostics.add(
        "decomposition-failed",
        logging.WARNING,
        f"Lowering to Core ATen fails{where}: {summary(error)}{advice}",
        location=node_location(node) if node else None,
        sections=(Section("Traceback", traceback_text(error)),),
    )
    builder.note(
        f"`run_decompositions()` fails{where}, so exporters that build on it, such "
        "as ONNX's, may fail too. See the diagnostics."
    )
