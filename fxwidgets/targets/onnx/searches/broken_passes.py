"""The optimiser pass that turns a model that runs into one that does not."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir
import torch
from torch.export import ExportedProgram

from fxwidgets.bisection.inquiry import Inquiry
from fxwidgets.bisection.methods import first_true
from fxwidgets.bisection.search import Outcome, Search
from fxwidgets.compat.onnx_translation import export, forget_unbound_sizes
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit, reworded, with_error
from fxwidgets.passes.pipelines import EXPORT
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.bisections import Bisection, Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.pipelines import ONNX
from fxwidgets.targets.onnx.searches.alignment import Alignment, describe_onnx
from fxwidgets.targets.onnx.searches.backends import onnx_backend, translation_options
from fxwidgets.targets.onnx.searches.passes import History
from fxwidgets.targets.onnx.searches.reproducing import Refusals
from fxwidgets.targets.onnx.session import is_runtime_error, runtime_message

_QUOTED = re.compile(r"'([^']+)'")
# How far back from the node that onnxruntime names a rewrite may have reached.
_REWRITTEN_DEPTH = 3


def run_error(aligned: Alignment, inquiry: Inquiry) -> Exception | None:
    """What onnxruntime raises on a model, with its own optimisation off."""
    try:
        aligned.outputs(inquiry.input_sets.values(), optimise=False)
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
    inquiry: Inquiry,
) -> list[Culprit]:
    """The first pass after which the model does not run.

    Args:
        nodes: The nodes of the final model that were seen to fail, if any.
        error: What onnxruntime raises on the final model.
    """
    history = History(lambda: _recorded(program, inquiry))
    log, passes = history.recorder.log, history.onnx_passes()
    items = tuple(Item(log[index].name, log[index].stage) for index in passes)
    title = "Passes over the ONNX model"
    search = Search(Bisection("passes", "binary", title, items), inquiry.listen)

    def fails(place: int) -> bool:
        model = history.after(passes[place])
        outcome: Outcome = "It is not a valid graph."
        if model is not None:
            outcome = run_error(replace(final, model=model), inquiry) or ()
        what = f"the graph after {items[place].name}"
        return search.record([(0, place + 1)], what, outcome).result == "crash"

    culprits = []
    if passes and not fails(0) and fails(len(passes) - 1):
        place = first_true(1, len(passes) - 1, fails)
        fault = catalogue.BREAKING_EXPORTER_PASS.format(error=runtime_message(error))
        culprits = [
            reworded(
                with_error(found, error),
                fault,
                onnx_backend(inquiry.target),
                pass_name=items[place].name,
                pass_index=passes[place],
                evidence="onnxruntime runs the graph before it, but not the next.",
            )
            for found in nodes or [_named_by(error, fault, final, inquiry)]
        ]
    search.update(culprits=culprits, finished=True)
    return culprits


def _recorded(program: ExportedProgram, inquiry: Inquiry) -> Recorder:
    recorder = Recorder(inquiry.diagnostics, [EXPORT, ONNX], runnable=True)
    forget_unbound_sizes(program)
    with recorder.recording(), suppress(torch.onnx.OnnxExporterError):
        export(program, (), translation_options(inquiry.target))
    return recorder


def _named_by(
    error: Exception, fault: Fault, broken: Alignment, inquiry: Inquiry
) -> Culprit:
    """The culprit at the node that the error names, or whose input it names."""
    quoted = set(_QUOTED.findall(str(error)))

    def is_named(node: ir.Node) -> bool:
        return node.name in quoted or any(v and v.name in quoted for v in node.inputs)

    for node in filter(is_named, broken.model.graph):
        if (origin := broken.origin(node)) is not None:
            found = culprit(fault, nodes=[origin], onnx_nodes=describe_onnx([node]))
            before = broken.subject.leading_to(origin, _REWRITTEN_DEPTH)
            return Refusals(broken.subject, inquiry).with_script(found, before)
    return culprit(fault)
