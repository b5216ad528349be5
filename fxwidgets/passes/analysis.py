"""Passes that read a graph and report on it."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from fxwidgets.passes.shapes import graph_modules
from fxwidgets.records.analyses import AnalysisResult


class Analysis(ABC):
    """Reads a graph and returns a result. Override ``analyze``.

    Call it on a graph module or an exported program. Among ``passes``, its result
    becomes the ``result`` of its record, and a diagnostic.

    >>> import torch
    >>> class Inputs(Analysis):
    ...     def analyze(self, graph_module):
    ...         nodes = graph_module.graph.find_nodes(op="placeholder")
    ...         return self.table(["input"], [[node.name] for node in nodes])
    >>> Inputs()(torch.fx.symbolic_trace(lambda x, y: x + y)).rows
    (('x',), ('y',))
    """

    def __call__(self, graph: fx.GraphModule | ExportedProgram) -> Any:
        module = graph.graph_module if isinstance(graph, ExportedProgram) else graph
        if not isinstance(module, fx.GraphModule):
            raise TypeError(
                f"{type(self).__name__} reads a GraphModule or an ExportedProgram, not "
                f"{type(graph).__name__}. torch.export.export(model, args) makes one."
            )
        return self.analyze(module)

    @abstractmethod
    def analyze(self, graph_module: fx.GraphModule) -> Any:
        """Read the graph without changing it, and return what was found."""

    def table(
        self,
        columns: Sequence[str],
        rows: Iterable[Sequence[object]],
        *,
        title: str | None = None,
    ) -> AnalysisResult:
        """A result that displays in a notebook, prints, and has ``to_frame()``."""
        cells = tuple(map(tuple, rows))
        return AnalysisResult(title or type(self).__name__, tuple(columns), cells)


class OperatorCounts(Analysis):
    """How often each operator is called, subgraphs included, the commonest first.

    >>> import torch
    >>> program = torch.export.export(torch.nn.Linear(4, 2), (torch.ones(3, 4),))
    >>> OperatorCounts()(program).rows
    (('aten.linear', 1),)
    """

    def analyze(self, graph_module: fx.GraphModule) -> AnalysisResult:
        counts = Counter(_operators(graph_module))
        rows = counts.most_common()
        return self.table(["operator", "count"], rows, title="Operator counts")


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
        from fxwidgets.compat.onnx_dispatch import untranslatable_nodes

        found = defaultdict(list)
        program = _exported(graph_module)
        for node, why in untranslatable_nodes(program, self._translations):
            found[operator_name(node), why].append(node)
        rows = []
        for (name, why), nodes in found.items():
            line = node_location(nodes[0])
            rows.append(
                (name, len(nodes), why, node_module(nodes[0]), line and str(line))
            )
        return self.table(
            ["operator", "count", "reason", "first module", "first line"],
            rows,
            title="Operators that ONNX cannot translate",
        )


def _operators(root: fx.GraphModule) -> Iterator[str]:
    for module in graph_modules(root):
        for node in module.graph.nodes:
            if name := operator_name(node):
                yield name
            elif node.op == "call_module" and not is_input_guard(node):
                yield type(module.get_submodule(node.target)).__name__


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
    for node in graph.find_nodes(
        op="call_function", target=torch.ops.aten.view.default
    ):
        node.target = torch.ops.aten.reshape.default
    flat = fx.GraphModule(graph.owning_module, graph)  # type: ignore[arg-type]
    return torch.export.export(flat, tuple(example_of(node_value(n)) for n in inputs))
