"""Operator faults: which operators an exporter, a runtime or a compiler cannot handle.

Each function returns no culprit when the failure is no operator's fault. The ONNX
searches are imported on use, since they need an extra.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from torch.export import ExportedProgram

from fxwidgets.bisection.backends import backend_for
from fxwidgets.bisection.compiled import compiles_anything, faulty_nodes
from fxwidgets.bisection.inquiry import Inquiry
from fxwidgets.bisection.subject import program_subject
from fxwidgets.bisection.trials import Compile
from fxwidgets.bisection.user_passes import user_pass_search
from fxwidgets.records.culprits import Culprit

if TYPE_CHECKING:
    import onnx_ir as ir
    from torch.onnx import ONNXProgram

    from fxwidgets.passes.recorder import Recorder

__all__ = [
    "Inquiry",
    "unrunnable_operators",
    "untranslated_operators",
    "user_pass_search",
    "wrong_compiled_operators",
    "wrong_onnx_operators",
]


def untranslated_operators(
    program: ExportedProgram, error: BaseException, inquiry: Inquiry
) -> list[Culprit]:
    """Every operator of a captured program that cannot be translated to ONNX."""
    from fxwidgets.bisection.onnx.untranslated import untranslated

    return untranslated(program, error, inquiry)


def unrunnable_operators(
    exported: "ONNXProgram | ir.Model",
    program: ExportedProgram | None,
    error: BaseException,
    inquiry: Inquiry,
) -> list[Culprit]:
    """Every operator that keeps onnxruntime from loading or running a model.

    Args:
        program: The captured program; ``None`` for an export through TorchScript.
    """
    from fxwidgets.bisection.onnx.unrunnable import unrunnable

    return unrunnable(exported, program, error, inquiry)


def wrong_onnx_operators(
    onnx_program: "ONNXProgram",
    program: ExportedProgram,
    inquiry: Inquiry,
    export_again: Callable[[], "Recorder"],
) -> list[Culprit]:
    """The operators and passes that make ONNX differ from a program that is right.

    Args:
        export_again: Repeats the export while recording runnable graphs. It is called
            only if a pass is suspected.
    """
    from fxwidgets.bisection.onnx.stages import wrong_numbers

    return wrong_numbers(onnx_program, program, inquiry, export_again)


def wrong_compiled_operators(
    program: ExportedProgram, backend: str | Compile, inquiry: Inquiry
) -> list[Culprit]:
    """The operators that a ``torch.compile`` back end crashes on or gets wrong."""
    candidate = backend_for(backend, inquiry.exporter_kwargs)
    if not inquiry.has_data or not compiles_anything(candidate):
        return []
    return faulty_nodes(program_subject(program), candidate, inquiry)
