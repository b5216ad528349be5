"""The analysis that lists what ONNX cannot translate."""

from collections import defaultdict
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.fx.graph import CodeGen

from fxwidgets.compat.fake_values import example_of
from fxwidgets.compat.fx_copies import copy_module
from fxwidgets.compat.fx_graphs import is_input_guard
from fxwidgets.compat.fx_nodes import (
    node_location,
    node_module,
    node_value,
    operator_name,
)
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.passes.analysis import Analysis
from fxwidgets.records.analyses import AnalysisResult
from fxwidgets.targets.onnx.advice import TABLE


class UntranslatableOperators(Analysis):
    """Every operator that ``torch.onnx.export`` cannot translate, all at once.

    The graph is decomposed as the exporter would, so it needs shapes on its inputs.

    Args:
        custom_translation_table: As for ``torch.onnx.export``.

    >>> import torch
    >>> class Peaks(torch.nn.Module):
    ...     def forward(self, x):
    ...         return x.cummax(0).values.relu()
    >>> program = torch.export.export(Peaks(), (torch.ones(3),))
    >>> [row[0] for row in UntranslatableOperators()(program).rows]
    ['aten.cummax']
    """

    def __init__(
        self, *, custom_translation_table: Mapping[Any, Any] | None = None
    ) -> None:
        if find_spec("onnxscript") is None:
            raise ImportError(
                "UntranslatableOperators needs onnxscript. "
                'Install it with: pip install "fxwidgets[onnx]"'
            )
        self._translations = dict(custom_translation_table or {})

    def analyze(self, graph_module: fx.GraphModule) -> AnalysisResult:
        from fxwidgets.compat import onnx_translation  # It needs the extra.

        found, options = defaultdict(list), {TABLE: self._translations}
        with DiagnosticLog().capturing():
            program = onnx_translation.lowered(_exported(graph_module), options)
            failures = onnx_translation.translation_failures(program, options)
        for node, failure in failures.items():
            why = "no translation"
            if onnx_translation.lacks_complex_translation(failure):
                why = "complex inputs"
            elif not onnx_translation.is_missing_translation(failure):
                why = "its translation raises"
            found[operator_name(node), why].append(node)
        rows = []
        for (name, why), nodes in found.items():
            module, line = node_module(nodes[0]), node_location(nodes[0])
            rows.append((name, len(nodes), why, module, line and str(line)))
        columns = ["operator", "count", "reason", "first module", "first line"]
        return self.table(columns, rows, title="Operators that ONNX cannot translate")


def _exported(graph_module: fx.GraphModule) -> ExportedProgram:
    """The graph as a program of flat inputs, at the sizes that it was traced at."""
    graph = copy_module(graph_module).graph
    inputs = graph.find_nodes(op="placeholder")
    if any(not {"val", "example_value"} & node.meta.keys() for node in inputs):
        raise ValueError(
            "The graph's inputs have no shapes. Export it with torch.export.export, "
            "or give run_passes some inputs."
        )
    graph.set_codegen(CodeGen())
    for node in filter(is_input_guard, list(graph.nodes)):
        graph.erase_node(node)
    # Decomposing can change strides so that a view fails. That is another fault.
    aten = torch.ops.aten
    for node in graph.find_nodes(op="call_function", target=aten.view.default):
        node.target = aten.reshape.default
    flat = fx.GraphModule(graph.owning_module, graph)  # type: ignore[arg-type]
    return torch.export.export(flat, tuple(example_of(node_value(n)) for n in inputs))
