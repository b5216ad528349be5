"""Asking the ONNX exporter which nodes it has no translation for."""

import operator
from collections.abc import Iterator

from torch import fx
from torch.export import ExportedProgram
from torch.onnx._internal.exporter import _core, _dispatching, _registration

from fxwidgets.compat.onnx_registry import signatures_remembered


def untranslatable_nodes(
    program: ExportedProgram, translations: dict[object, object]
) -> Iterator[tuple[fx.Node, str]]:
    """Each node that is left with no translation once decomposed, and why.

    The exporter itself stops at the first.
    """
    with signatures_remembered():
        registry = _registration.ONNXRegistry.from_torchlib()
    for target, function in translations.items():
        registry.register_op(target, function)  # type: ignore[arg-type]
    lowered = _core._prepare_exported_program_for_export(program, registry=registry)
    for module in lowered.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, fx.GraphModule) else ():
            if node.op != "call_function" or node.target is operator.getitem:
                continue
            if not _core._is_onnx_op(node.target):
                function, why = _dispatching.dispatch(node, registry)
                if function is None:
                    only_real = "complex" in why and registry.is_registered(node.target)
                    yield node, "complex inputs" if only_real else "no translation"
