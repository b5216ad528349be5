"""Operators that keep onnxruntime from loading or running a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir
from torch.export import ExportedProgram
from torch.fx import Node

from fxwidgets.checking.context import RunContext
from fxwidgets.compat.fx_nodes import node_value
from fxwidgets.eager.graphs import NodeError, bind_program
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import uses, with_error
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.onnx.program import OnnxProgram
from fxwidgets.targets.onnx.reader import torch_name
from fxwidgets.targets.onnx.searches.alignment import Alignment
from fxwidgets.targets.onnx.searches.assumptions import broken_assumptions
from fxwidgets.targets.onnx.searches.backends import onnx_culprit, retranslated
from fxwidgets.targets.onnx.searches.history import PassHistory
from fxwidgets.targets.onnx.searches.loading import LoadFailure, unloadable_nodes
from fxwidgets.targets.onnx.searches.named_node import place
from fxwidgets.targets.onnx.searches.passes import breaking_pass
from fxwidgets.targets.onnx.searches.provenance import bind_lowered
from fxwidgets.targets.onnx.searches.reference import LoweredReference
from fxwidgets.targets.onnx.searches.reproducing import FailureScripts
from fxwidgets.targets.onnx.searches.runtime import ort_optimiser_culprits
from fxwidgets.targets.onnx.searches.translations import TranslationSearch
from fxwidgets.targets.onnx.session import load_error, ort_message
from fxwidgets.values.inputs import InputSet, dtype_name

_NO_KERNEL = (
    "NOT_IMPLEMENTED",
    "is not a registered",
    "No Op registered",
    ") is invalid",
)


def unrunnable(
    exported: OnnxProgram,
    program: ExportedProgram | None,
    error: BaseException,
    export_again: Callable[[], Recorder],
    input_sets: Mapping[int, InputSet],
    context: RunContext,
) -> list[Culprit]:
    """Every operator that keeps onnxruntime from loading or running a model.

    Args:
        program: The captured program; ``None`` for an export through TorchScript.
    """
    if not context.has_data:
        return []
    model, lowered = exported.model, exported.lowered
    loads = load_error(model) is None
    if lowered is None or program is None:
        return [] if loads else unloadable(model, None, error, context)
    final = Alignment(bind_lowered(lowered, program, input_sets), model)
    captured = bind_program(program, input_sets)
    if loads and (assumed := broken_assumptions(captured, final.bound, context)):
        return [with_error(found, error) for found in assumed]
    if loads and not all(map(final.bound.accepts, input_sets)):
        return []
    again = retranslated(lowered, context.target)
    plain = replace(final, model=again) if again else final
    ran_before_passes = plain.run_error() is None
    if loads:
        is_usable = not ran_before_passes and load_error(plain.model) is None
        culprits = _crashing(plain if is_usable else final, error, context)
    else:
        culprits = unloadable(model, final, error, context)
    if ran_before_passes and (broken := final.run_error()):
        history = PassHistory(export_again)
        return breaking_pass(final, culprits, broken, history, context) or culprits
    return culprits


def unloadable(
    model: ir.Model,
    aligned: Alignment | None,
    error: BaseException,
    context: RunContext,
) -> list[Culprit]:
    """The culprits at the nodes that do not load, or else at their FX nodes."""

    def origin(node: ir.Node) -> Node | None:
        return aligned.origin(node) if aligned else None

    search, failures = unloadable_nodes(model, origin, context.listen)
    by_source: dict[object, list[LoadFailure]] = {}
    for failure in failures:
        node = failure.nodes[-1]
        by_source.setdefault(origin(node) or node, []).append(failure)
    scripts = aligned and FailureScripts(aligned.bound, context)
    culprits = []
    for source, together in by_source.items():
        if not (isinstance(source, Node) and aligned and scripts):
            found = _refused(together, [], context)
        elif upstream := aligned.mistyped_before(source):
            found = _mistyped(upstream, source, aligned, context)
            found = scripts.with_script(found, [upstream, source])
        else:
            found = scripts.with_script(_refused(together, [source], context), [source])
        own_error = error if len(by_source) == 1 else together[0].error
        culprits.append(with_error(found, own_error))
    return search.finish(culprits).culprits


def _mistyped(
    node: Node, reader: Node, aligned: Alignment, context: RunContext
) -> Culprit:
    dtype = torch_name(aligned.values[node].dtype or ir.DataType.UNDEFINED)
    problem = f"`{dtype}`, not `{dtype_name(node_value(node))}`"
    fault = catalogue.WRONG_OUTPUT_TYPE.format(
        uses=uses([node]), backend="ONNX", problem=problem
    )
    evidence = f"onnxruntime refuses node {reader.name}, which is handed that dtype."
    onnx_nodes = aligned.onnx_nodes([node])
    return onnx_culprit(fault, evidence, context, onnx_nodes, nodes=[node])


def _refused(
    failures: Sequence[LoadFailure], sources: list[Node], context: RunContext
) -> Culprit:
    """The culprit at the FX node in ``sources``, or else at the ONNX node itself."""
    first = failures[0]
    node = first.nodes[-1]
    lacking, working = first.dtypes()
    fault = catalogue.NO_KERNEL_FOR_DTYPE if lacking else catalogue.NO_KERNEL
    if first.only_optimised:
        fault = catalogue.FAILS_ONCE_OPTIMISED
    elif not any(sign in str(first.error) for sign in _NO_KERNEL):
        fault = catalogue.TRANSLATION_REFUSED
    return onnx_culprit(
        fault.format(
            uses=uses(sources),
            backend="onnxruntime",
            kernel=node.op_type,
            lacking=lacking,
            working=working,
            error=ort_message(first.error),
        ),
        "onnxruntime refuses a model of nothing but these ONNX nodes.",
        context,
        [node for failure in failures for node in failure.nodes],
        **({"nodes": sources} if sources else place(node)),
    )


def _crashing(
    aligned: Alignment, error: BaseException, context: RunContext
) -> list[Culprit]:
    """The model loads. The node that raises may only have been handed a wrong value."""
    try:
        reference = LoweredReference(aligned.bound, context)
    except NodeError:
        return []  # The program itself does not take these inputs.
    if aligned.run_error() is None:
        return ort_optimiser_culprits(aligned.model, reference)
    return TranslationSearch(aligned.model, reference).run(set(), error)
