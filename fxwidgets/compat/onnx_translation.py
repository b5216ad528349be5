"""The steps of ``torch.onnx.export`` one at a time, and ONNX nodes' metadata."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import onnx_ir as ir
import torch
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.fx import Node
from torch.onnx._internal.exporter import _core, _errors, _tensors

from fxwidgets.compat.onnx_registry import signatures_remembered
from fxwidgets.compat.patching import patched
from fxwidgets.compat.stacks import script_frames, user_location
from fxwidgets.records.source import Location

LOWERING_PASSES = ("decompose_with_registry", "insert_type_promotion_nodes")

_LOWER = "_prepare_exported_program_for_export"
_TRANSLATE = "_exported_program_to_onnx_program"
_TRANSLATE_NODE = "_handle_call_function_node_with_lowering"


class _StopExport(BaseException):
    """Ends an export early. Not an ``Exception``, which the exporter would wrap."""


def export(model: Any, args: Any, options: Mapping[str, Any]) -> torch.onnx.ONNXProgram:
    given: dict[str, Any] = {"verbose": False, **options}
    with signatures_remembered():
        program = torch.onnx.export(model, args, dynamo=True, **given)
    assert program is not None  # It is None only for dynamo=False.
    return program


def _clear_pending_unbacked(program: ExportedProgram) -> None:
    """Let a program that has been exported to ONNX be exported again.

    Type promotion leaves pending unbacked symbols behind, which would make the next
    decomposition raise.
    """
    examples = [node.meta.get("val") for node in program.graph.nodes]
    if (mode := detect_fake_mode(examples)) and mode.shape_env:
        mode.shape_env.pending_fresh_unbacked_symbols.clear()


def lowered(program: ExportedProgram, options: Mapping[str, Any]) -> ExportedProgram:
    """The decomposed program that an export with these options translates."""
    _clear_pending_unbacked(program)
    with _stopping_after(_LOWER) as results:
        export(program, (), options)
    decomposed: ExportedProgram = results[0]
    return decomposed


def translated(program: ExportedProgram, options: Mapping[str, Any]) -> ir.Model:
    """The unoptimised translation of a lowered program: a value for each FX node."""
    with patched(_core, _LOWER, lambda _: lambda program, **_: program):
        return export(program, (), {**options, "optimize": False}).model


def translation_failures(
    program: ExportedProgram, options: Mapping[str, Any]
) -> dict[Node, Exception]:
    """Every node of a lowered program whose translation raises, subgraphs included."""
    failures: dict[Node, Exception] = {}

    def skipping_failures(translate: Callable[..., None]) -> Callable[..., None]:
        def translate_or_skip(
            model: ir.Model, node: Node, values: dict[str, Any], **kwargs: Any
        ) -> None:
            try:
                translate(model, node, values, **kwargs)
            except Exception as error:
                failures[node] = error
                example = node.meta.get("val")
                values[node.name] = _stub(node.name, example, kwargs["opset"])

        return translate_or_skip

    # A graph with stub values that no node produces need not be a valid model.
    with (
        patched(_core, _TRANSLATE_NODE, skipping_failures),
        _stopping_after(_TRANSLATE),
        suppress(torch.onnx.OnnxExporterError),
    ):
        translated(program, options)
    return {n: error for n, error in failures.items() if not _is_check(n, failures)}


def is_missing_translation(error: BaseException) -> bool:
    """Whether no function is registered, as opposed to one that raised."""
    return isinstance(error, _errors.DispatchError)


def lacks_complex_translation(error: BaseException) -> bool:
    """Whether the function that is missing is one for complex inputs."""
    return is_missing_translation(error) and "complex-valued" in str(error)


def onnx_dtype(dtype: torch.dtype) -> ir.DataType:
    """The type that the exporter gives a tensor. A complex one becomes real pairs."""
    return _core.torch_dtype_to_onnx_dtype(dtype.to_real())


def fx_text(node: ir.Node) -> str | None:
    """The ``format_node()`` of the FX node that an ONNX node was translated from."""
    return node.metadata_props.get("pkg.torch.onnx.fx_node")


def traced_module(node: ir.Node) -> str | None:
    """The module path in the name that TorchScript's exporter gave a node.

    It spells ``blocks.0.mixer.1`` as ``/blocks.0/mixer/mixer.1/Conv``.
    """
    if not node.name or not node.name.startswith("/"):
        return None
    steps: list[str] = []
    for scope in node.name.split("/")[1:-1]:
        if steps and scope.startswith(f"{steps[-1]}."):
            steps.pop()
        steps.append(scope)
    return ".".join(steps)


def traced_location(node: ir.Node) -> Location | None:
    """The user's line in the stack that a verbose TorchScript export leaves."""
    return user_location(script_frames(node.doc_string or ""))


@contextmanager
def _stopping_after(step: str) -> Iterator[list[Any]]:
    """End an export once this step has run, and give what the step returned."""
    results: list[Any] = []

    def wrap(function: Callable[..., Any]) -> Callable[..., None]:
        def run_and_stop(*args: Any, **kwargs: Any) -> None:
            results.append(function(*args, **kwargs))
            raise _StopExport

        return run_and_stop

    with patched(_core, step, wrap), suppress(_StopExport):
        yield results


def _stub(name: str, example: Any, opset: Any) -> Any:
    if isinstance(example, tuple | list):
        return [_stub(f"{name}__{i}", part, opset) for i, part in enumerate(example)]
    value = _tensors.SymbolicTensor(opset, name=name)
    with suppress(KeyError):  # A dtype that ONNX lacks may be the very fault.
        _core._set_shape_type(value, example, complex_to_float=True)
    return value


def _is_check(node: Node, failures: Collection[Node]) -> bool:
    """Whether it is the error check that comes with another untranslated operator."""
    is_effect = node.target is torch.ops.higher_order.with_effects
    sources = (
        n for read in node.all_input_nodes for n in (read, *read.all_input_nodes)
    )
    return is_effect and any(source in failures for source in sources)
