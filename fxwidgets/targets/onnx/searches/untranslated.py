"""Operators that the ONNX exporter cannot translate."""

from collections.abc import Mapping

import torch
from torch.export import ExportedProgram

from fxwidgets.bisection.compiled import faulty_nodes
from fxwidgets.checking.context import RunContext
from fxwidgets.compat.fx_nodes import node_location
from fxwidgets.compat.onnx_translation import (
    is_missing_translation,
    lacks_complex_translation,
    lowered,
    translation_failures,
)
from fxwidgets.compat.stacks import printed_location
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.eager.graphs import BoundGraph, bind_program
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import uses
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.targets.onnx.searches.backends import (
    lowering_backend,
    onnx_culprit,
    translation_options,
)
from fxwidgets.targets.onnx.searches.provenance import bind_lowered
from fxwidgets.targets.onnx.searches.reproducing import FailureScripts
from fxwidgets.values.inputs import InputSet


def untranslated(
    program: ExportedProgram,
    error: BaseException,
    input_sets: Mapping[int, InputSet],
    context: RunContext,
) -> list[Culprit]:
    """Translate node by node, carrying on past each failure, so that all are listed."""
    options = translation_options(context.target)
    try:
        decomposed = lowered(program, options)
    except torch.onnx.OnnxExporterError:
        return _not_lowered(bind_program(program, input_sets), error, context)
    scripts = FailureScripts(bind_lowered(decomposed, program, input_sets), context)
    evidence = "Each node was translated in turn, and this one raised."
    culprits = []
    for node, failure in translation_failures(decomposed, options).items():
        fault = _fault(failure).format(uses=uses([node]), backend="ONNX")
        # The failure that stopped the user's export is shown as the user saw it.
        shown = error if str(root_cause(failure)) == str(root_cause(error)) else failure
        found = onnx_culprit(fault, evidence, context, (), nodes=[node], error=shown)
        culprits.append(scripts.with_script(found, [node]))
    return culprits


def _not_lowered(
    bound: BoundGraph, error: BaseException, context: RunContext
) -> list[Culprit]:
    """The operators on which decomposition or type promotion raises, even alone."""
    if not context.has_data:
        return []
    line = printed_location(str(error))
    elsewhere = [node for node in bound.nodes if line and node_location(node) != line]
    backend = lowering_backend(context.target)
    return [
        found
        for found in faulty_nodes(bound, backend, context, skip=elsewhere)
        if found.kind == Kind.OPERATOR_CRASH and len(found.nodes) == 1
    ]


def _fault(failure: Exception) -> Fault:
    if not is_missing_translation(failure):
        return catalogue.TRANSLATION_RAISES.format(error=summary(root_cause(failure)))
    inputs = " for complex tensors" if lacks_complex_translation(failure) else ""
    return catalogue.NO_TRANSLATION.format(inputs=inputs)
