"""Which stage of an ONNX export makes its results differ from eager mode's.

A captured program is lowered, translated, optimised, and optimised again by
onnxruntime. Each stage is compared with the one before it, so faults at several stages
are all found, and the costlier searches run only for a stage that differs.
"""

from collections.abc import Callable, Mapping

from torch.export import ExportedProgram
from torch.fx import Node

from fxwidgets.bisection.compiled import faulty_nodes
from fxwidgets.bisection.reference import outputs_with
from fxwidgets.bisection.rounding import note_rounding
from fxwidgets.checking.context import RunContext
from fxwidgets.eager.graphs import NodeError, bind_program
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.program import OnnxProgram
from fxwidgets.targets.onnx.searches.assumptions import broken_assumptions
from fxwidgets.targets.onnx.searches.backends import onnx_backend
from fxwidgets.targets.onnx.searches.history import PassHistory
from fxwidgets.targets.onnx.searches.passes import WrongPasses
from fxwidgets.targets.onnx.searches.provenance import bind_lowered
from fxwidgets.targets.onnx.searches.reference import LoweredReference
from fxwidgets.targets.onnx.searches.runtime import ort_optimiser_culprits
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
    bound = bind_lowered(lowered or program, program, input_sets)
    try:
        reference = LoweredReference(bound, context)
    except NodeError:
        if lowered and (broken := broken_assumptions(captured, bound, context)):
            return broken
        lowered = None
    if lowered is None:  # Nothing to align with, so export slices instead.
        return faulty_nodes(captured, onnx_backend(context.target), context)

    passes = WrongPasses(reference, PassHistory(export_again))
    eager = [outputs_with(captured, s, {}) for s in input_sets]
    culprits: list[Culprit] = []
    if is_lowered_wrongly := reference.differ(eager, reference.outputs):
        culprits += broken_assumptions(captured, bound, context)
        culprits = culprits or passes.in_lowering(captured, eager)

    final = onnx_program.model
    built, as_run = reference.run(final), reference.run(final, optimise=True)
    plain, is_changed = passes.least_optimised(lowered, final, built)
    search = TranslationSearch(plain, reference)
    known: set[Node] = set()
    culprits += search.run(known)
    if is_changed:
        culprits += passes.in_optimiser(final, known)
    if reference.differ(built, as_run):
        culprits += ort_optimiser_culprits(final, reference)

    is_unexplained = not culprits and reference.mismatch(eager, as_run)
    only_rounding = search.only_rounding and not is_lowered_wrongly
    if is_unexplained and (only_rounding or not reference.differ(eager, as_run)):
        note_rounding(context.diagnostics, "ONNX")
    return culprits
