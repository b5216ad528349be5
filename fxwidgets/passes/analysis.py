"""Passes that read a graph and report on it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import fx
from torch.export import ExportedProgram

from fxwidgets.compat.fx_graphs import is_input_guard
from fxwidgets.compat.fx_nodes import operator_name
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
    """How often each operator is called, subgraphs included, most frequent first.

    >>> import torch
    >>> program = torch.export.export(torch.nn.Linear(4, 2), (torch.ones(3, 4),))
    >>> OperatorCounts()(program).rows
    (('aten.linear', 1),)
    """

    def analyze(self, graph_module: fx.GraphModule) -> AnalysisResult:
        rows = Counter(_operators(graph_module)).most_common()
        return self.table(["operator", "count"], rows, title="Operator counts")


def _operators(root: fx.GraphModule) -> Iterator[str]:
    for module in graph_modules(root):
        for node in module.graph.nodes:
            if name := operator_name(node):
                yield name
            elif node.op == "call_module" and not is_input_guard(node):
                yield type(module.get_submodule(node.target)).__name__
