"""The graph that AOTInductor would generate code from, run as torch operators."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch.fx import GraphModule

from fxwidgets.checking.programs import Program
from fxwidgets.compat import aoti
from fxwidgets.compat.fx_copies import copy_module


class InductorGraph(Program):
    """It shows the faults of decomposition and of Inductor's passes, with no compile.

    Args:
        call_spec: How the flat inputs and outputs of ``raw`` are nested.
    """

    def __init__(self, raw: GraphModule, call_spec: aoti.CallSpec) -> None:
        self.raw, self._call_spec = raw, call_spec

    def load(self) -> AbstractContextManager[Callable[..., Any]]:
        graph = copy_module(self.raw, own_tensors=True)  # It may write to its buffers.
        return nullcontext(aoti.graph_as_package(graph, self._call_spec))

    def with_graph(self, graph: GraphModule) -> "InductorGraph":
        """The program of another graph that has the same inputs and outputs."""
        return InductorGraph(graph, self._call_spec)
