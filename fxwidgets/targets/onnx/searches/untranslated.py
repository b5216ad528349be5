"""Operators that the ONNX exporter cannot translate."""

from collections.abc import Collection

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from fxwidgets.bisection.compiled import faulty_nodes
from fxwidgets.bisection.inquiry import Inquiry
from fxwidgets.bisection.subject import program_subject
from fxwidgets.compat.fx_nodes import node_location
from fxwidgets.compat.onnx_translation import (
    is_missing_translation,
    lowered,
    translation_failures,
)
from fxwidgets.compat.stacks import printed_location
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit, uses
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.targets.onnx.searches.backends import (
    lowering_backend,
    onnx_backend,
    translation_options,
)
from fxwidgets.targets.onnx.searches.provenance import lowered_subject
from fxwidgets.targets.onnx.searches.reproducing import Refusals


def untranslated(
    program: ExportedProgram, error: BaseException, inquiry: Inquiry
) -> list[Culprit]:
    """Translate node by node, carrying on past each failure, so that all are listed."""
    options = translation_options(inquiry.target)
    try:
        decomposed = lowered(program, options)
    except torch.onnx.OnnxExporterError:
        return _not_lowered(program, error, inquiry)
    refusals = Refusals(lowered_subject(decomposed, program), inquiry)
    failures = translation_failures(decomposed, options)
    return [
        refusals.with_script(
            culprit(
                _fault(failure).format(uses=uses([node]), backend="ONNX"),
                "Each node was translated in turn, and this one raised.",
                target=onnx_backend(inquiry.target),
                nodes=[node],
                error=error if _is_behind(failure, error) else failure,
            ),
            [node],
        )
        for node, failure in failures.items()
        if not _only_checks(node, failures)
    ]


def _not_lowered(
    program: ExportedProgram, error: BaseException, inquiry: Inquiry
) -> list[Culprit]:
    """The operators on which decomposition or type promotion raises, even alone."""
    if not inquiry.has_data:
        return []
    subject = program_subject(program)
    line = printed_location(str(error))
    elsewhere = [node for node in subject.nodes if line and node_location(node) != line]
    backend = lowering_backend(inquiry.target)
    return [
        found
        for found in faulty_nodes(subject, backend, inquiry, skip=elsewhere)
        if found.kind == Kind.OPERATOR_CRASH and len(found.nodes) == 1
    ]


def _only_checks(node: Node, failures: Collection[Node]) -> bool:
    """Whether it is the error check that comes with another untranslated operator."""
    is_effect = node.target is torch.ops.higher_order.with_effects
    sources = (
        n for read in node.all_input_nodes for n in (read, *read.all_input_nodes)
    )
    return is_effect and any(source in failures for source in sources)


def _fault(failure: Exception) -> Fault:
    if not is_missing_translation(failure):
        return catalogue.TRANSLATION_RAISES.format(error=summary(root_cause(failure)))
    inputs = " for complex tensors" if "complex-valued" in str(failure) else ""
    return catalogue.NO_TRANSLATION.format(inputs=inputs)


def _is_behind(failure: Exception, error: BaseException) -> bool:
    """Whether this failure is the one that stopped the user's export."""
    return str(root_cause(failure)) == str(root_cause(error))
