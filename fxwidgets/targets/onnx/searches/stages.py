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
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.program import OnnxProgram
from fxwidgets.targets.onnx.searches.alignment import Alignment
from fxwidgets.targets.onnx.searches.backends import onnx_backend, translation_options
from fxwidgets.targets.onnx.searches.baseline import Baseline, Outputs
from fxwidgets.targets.onnx.searches.history import History
from fxwidgets.targets.onnx.searches.passes import lowering_culprits, optimiser_culprits
from fxwidgets.targets.onnx.searches.provenance import lowered_subject
from fxwidgets.targets.onnx.searches.runtime import runtime_optimiser_culprits
from fxwidgets.targets.onnx.searches.translations import TranslationSearch
from fxwidgets.tracing.graphs import NodeError, program_subject
from fxwidgets.values.inputs import InputSet


def wrong_numbers(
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
    captured = program_subject(program, input_sets)
    lowered = onnx_program.lowered
    try:
        baseline = Baseline(
            lowered_subject(lowered or program, program, input_sets), context
        )
    except NodeError:
        lowered = None
    if lowered is None:  # Nothing to align with, so export slices instead.
        return faulty_nodes(captured, onnx_backend(context.target), context)

    history = History(export_again)
    eager = [outputs_with(captured, s, {}) for s in input_sets]
    culprits: list[Culprit] = []
    if baseline.differ(eager, baseline.outputs):
        culprits += lowering_culprits(captured, eager, baseline, history)

    final = onnx_program.model
    built, as_run = baseline.run(final), baseline.run(final, optimise=True)
    plain, is_changed = _translation(lowered, final, built, baseline, history)
    search = TranslationSearch(Alignment(baseline.subject, plain), baseline)
    suspects = search.suspects()
    translations = [search.culprit(suspect) for suspect in suspects]
    search.finish(translations)
    culprits += translations
    if is_changed:
        known = {suspect.node for suspect in suspects}
        culprits += optimiser_culprits(final, known, baseline, history)
    if baseline.differ(built, as_run):
        culprits += runtime_optimiser_culprits(final, baseline)

    is_unexplained = not culprits and baseline.mismatch(eager, as_run)
    if is_unexplained and (search.only_rounding or not baseline.differ(eager, as_run)):
        note_rounding(context.diagnostics, "ONNX")
    return culprits


def _translation(
    lowered: ExportedProgram,
    final: ir.Model,
    built: Outputs | None,
    baseline: Baseline,
    history: History,
) -> tuple[ir.Model, bool]:
    """The least optimised model that runs, and whether passes change its results."""
    options = translation_options(baseline.context.target)
    try:
        again = translated(lowered, options)
    except torch.onnx.OnnxExporterError:
        pass  # A custom exporter has translations of its own.
    else:
        outputs = baseline.run(again)
        if outputs is not None and not baseline.differ(outputs, built):
            return again, False
    for model in history.models():
        if (outputs := baseline.run(model)) is not None:
            return model, baseline.differ(outputs, built)
    return final, False
