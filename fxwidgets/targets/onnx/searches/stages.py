"""Wrong numbers in ONNX: which stage of the way there changes them.

A captured program is lowered, translated, optimised, and optimised again by
onnxruntime. Each form is compared with the one before it, so faults at several stages
are all found, and the costlier searches run only for a stage that differs.
"""

from collections.abc import Callable, Mapping

import onnx_ir as ir
import torch
from torch.export import ExportedProgram

from fxwidgets.bisection.compiled import faulty_nodes
from fxwidgets.bisection.reference import outputs_with
from fxwidgets.bisection.rounding import note_rounding
from fxwidgets.checking.context import RunContext
from fxwidgets.compat.onnx_translation import translated
from fxwidgets.eager.graphs import NodeError, bind_program
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.program import OnnxProgram
from fxwidgets.targets.onnx.searches.alignment import Alignment
from fxwidgets.targets.onnx.searches.backends import onnx_backend, translation_options
from fxwidgets.targets.onnx.searches.history import PassHistory
from fxwidgets.targets.onnx.searches.passes import lowering_culprits, optimiser_culprits
from fxwidgets.targets.onnx.searches.provenance import bind_lowered
from fxwidgets.targets.onnx.searches.reference import LoweredReference, Outputs
from fxwidgets.targets.onnx.searches.runtime import runtime_optimiser_culprits
from fxwidgets.targets.onnx.searches.translations import TranslationSearch
from fxwidgets.values.inputs import InputSet


def wrong_stages(
    onnx_program: OnnxProgram,
    program: ExportedProgram,
    export_again: Callable[[], Recorder],
    input_sets: Mapping[int, InputSet],
    context: RunContext,
) -> list[Culprit]:
    """The operators and passes that make ONNX differ from a program that is right.

    Args:
        export_again: Repeats the export while recording runnable graphs. It is called
            only if a pass is suspected.
    """
    captured = bind_program(program, input_sets)
    lowered = onnx_program.lowered
    try:
        reference = LoweredReference(
            bind_lowered(lowered or program, program, input_sets), context
        )
    except NodeError:
        lowered = None
    if lowered is None:  # Nothing to align with, so export slices instead.
        return faulty_nodes(captured, onnx_backend(context.target), context)

    history = PassHistory(export_again)
    eager = [outputs_with(captured, s, {}) for s in input_sets]
    culprits: list[Culprit] = []
    if reference.differ(eager, reference.outputs):
        culprits += lowering_culprits(captured, eager, reference, history)

    final = onnx_program.model
    built, as_run = reference.run(final), reference.run(final, optimise=True)
    plain, is_changed = _translation(lowered, final, built, reference, history)
    search = TranslationSearch(Alignment(reference.bound, plain), reference)
    suspects = search.suspects()
    translations = [search.culprit(suspect) for suspect in suspects]
    search.finish(translations)
    culprits += translations
    if is_changed:
        known = {suspect.node for suspect in suspects}
        culprits += optimiser_culprits(final, known, reference, history)
    if reference.differ(built, as_run):
        culprits += runtime_optimiser_culprits(final, reference)

    is_unexplained = not culprits and reference.mismatch(eager, as_run)
    if is_unexplained and (search.only_rounding or not reference.differ(eager, as_run)):
        note_rounding(context.diagnostics, "ONNX")
    return culprits


def _translation(
    lowered: ExportedProgram,
    final: ir.Model,
    built: Outputs | None,
    reference: LoweredReference,
    history: PassHistory,
) -> tuple[ir.Model, bool]:
    """The least optimised model that runs, and whether passes change its results."""
    options = translation_options(reference.context.target)
    try:
        again = translated(lowered, options)
    except torch.onnx.OnnxExporterError:
        pass  # A custom exporter has translations of its own.
    else:
        outputs = reference.run(again)
        if outputs is not None and not reference.differ(outputs, built):
            return again, False
    for model in history.models():
        if (outputs := reference.run(model)) is not None:
            return model, reference.differ(outputs, built)
    return final, False
