"""The optimiser pass that turns a model that runs into one that does not."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir
import torch
from torch.export import ExportedProgram

from fxwidgets.bisection.search import StepOutcome
from fxwidgets.checking.context import RunContext
from fxwidgets.compat.onnx_translation import export, forget_unbound_sizes
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit, reworded, with_error
from fxwidgets.passes.pipelines import EXPORT
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.pipelines import ONNX
from fxwidgets.targets.onnx.searches.alignment import Alignment, describe_onnx
from fxwidgets.targets.onnx.searches.backends import onnx_backend, translation_options
from fxwidgets.targets.onnx.searches.history import PassHistory, PassSearch
from fxwidgets.targets.onnx.searches.reproducing import FailureScripts
from fxwidgets.targets.onnx.session import is_runtime_error, runtime_message

_QUOTED = re.compile(r"'([^']+)'")
# How far back from the node that onnxruntime names a rewrite may have reached.
_REWRITTEN_DEPTH = 3


def run_error(aligned: Alignment) -> Exception | None:
    """What onnxruntime raises on a model, with its own optimisation off."""
    try:
        aligned.outputs(optimise=False)
    except Exception as error:
        if not is_runtime_error(error):
            raise
        return error
    return None


def breaking_pass(
    final: Alignment,
    program: ExportedProgram,
    nodes: Sequence[Culprit],
    error: Exception,
    context: RunContext,
) -> list[Culprit]:
    """The first pass after which the model does not run.

    Args:
        nodes: The nodes of the final model that were seen to fail, if any.
        error: What onnxruntime raises on the final model.
    """
    history = PassHistory(lambda: _recorded(program, context))
    passes = history.onnx_passes()
    search = PassSearch("Passes over the ONNX model", passes, history, context.listen)

    def fails(place: int) -> bool:
        outcome: StepOutcome = "It is not a valid graph."
        if (model := search.graph(place)) is not None:
            outcome = run_error(replace(final, model=model)) or ()
        return search.record(0, place, outcome).result == "crash"

    if not passes or fails(0) or (place := search.first(1, fails)) is None:
        return search.finish([])
    fault = catalogue.BREAKING_EXPORTER_PASS.format(error=runtime_message(error))
    culprits = [
        reworded(
            with_error(found, error),
            fault,
            onnx_backend(context.target),
            evidence="onnxruntime runs the graph before it, but not the next.",
            **search.blame(place),
        )
        for found in nodes or [_named_by(error, fault, final, context)]
    ]
    return search.finish(culprits)


def _recorded(program: ExportedProgram, context: RunContext) -> Recorder:
    recorder = Recorder(context.diagnostics, [EXPORT, ONNX], runnable=True)
    forget_unbound_sizes(program)
    with recorder.recording(), suppress(torch.onnx.OnnxExporterError):
        export(program, (), translation_options(context.target))
    return recorder


def _named_by(
    error: Exception, fault: Fault, broken: Alignment, context: RunContext
) -> Culprit:
    """The culprit at the node that the error names, or whose input it names."""
    quoted = set(_QUOTED.findall(str(error)))

    def is_named(node: ir.Node) -> bool:
        return node.name in quoted or any(v and v.name in quoted for v in node.inputs)

    for node in filter(is_named, broken.model.graph):
        if (origin := broken.origin(node)) is not None:
            found = culprit(fault, nodes=[origin], onnx_nodes=describe_onnx([node]))
            before = broken.bound.leading_to(origin, _REWRITTEN_DEPTH)
            return FailureScripts(broken.bound, context).with_script(found, before)
    return culprit(fault)
