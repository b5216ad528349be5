"""Operators that the ONNX exporter cannot translate."""

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from fxwidgets.bisection.findings import node_culprit, root_cause, uses
from fxwidgets.bisection.inquiry import Inquiry
from fxwidgets.bisection.onnx import advice
from fxwidgets.bisection.onnx.backend import translation_options
from fxwidgets.bisection.onnx.reproducing import Refusals
from fxwidgets.bisection.subject import program_subject
from fxwidgets.compat.onnx_translation import (
    is_missing_translation,
    lowered,
    translation_failures,
)
from fxwidgets.diagnostics import summary
from fxwidgets.records.culprits import Culprit, Kind


def untranslated(
    program: ExportedProgram, error: BaseException, inquiry: Inquiry
) -> list[Culprit]:
    """Translate node by node, carrying on past each failure, so that all are listed."""
    options = translation_options(inquiry.exporter_kwargs)
    try:
        decomposed = lowered(program, options)
    except torch.onnx.OnnxExporterError:
        return []
    refusals = Refusals(program_subject(decomposed), inquiry)
    failures = translation_failures(decomposed, options)
    return [
        refusals.with_script(
            node_culprit(
                [node],
                Kind.NO_TRANSLATION,
                _reason(node, failure),
                error=error if _is_behind(failure, error) else failure,
                advice=advice.for_untranslated(node, options),
                evidence="Each node was translated in turn, and this one raised.",
            ),
            node,
        )
        for node, failure in failures.items()
    ]


def _reason(node: Node, failure: Exception) -> str:
    if not is_missing_translation(failure):
        cause = summary(root_cause(failure))
        return f"{uses([node])}, whose ONNX translation raises `{cause}`"
    inputs = " for complex tensors" if "complex-valued" in str(failure) else ""
    return f"{uses([node])}, which has no ONNX translation{inputs}"


def _is_behind(failure: Exception, error: BaseException) -> bool:
    """Whether this failure is the one that stopped the user's export."""
    return str(root_cause(failure)) == str(root_cause(error))
