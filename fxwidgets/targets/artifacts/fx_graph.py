"""The graph of a saved ``ExportedProgram``."""

from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from fxwidgets.compat.fx_nodes import label_of, node_module
from fxwidgets.compat.pytrees import leaves
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.targets.artifacts.graph import FileGraph, FileNode
from fxwidgets.values.nested import copy_leaf

_VALUE_IN_FILE = '''\
def value_in_file(path, inputs, name, fed):
    """What a node of a saved program computes, with the `fed` nodes replaced."""
    program = torch.export.load(path)
    interpreter = torch.fx.Interpreter(program.module())
    interpreter.args_iter = iter(with_constants(program, inputs))
    for node in interpreter.graph.nodes:
        value = interpreter.run_node(node)
        if node.name == name:
            return value
        interpreter.env[node] = fed.get(node.name, value)
    raise LookupError(f"The file has no node {name}.")'''

WITH_CONSTANTS = '''\
def with_constants(program, inputs):
    """The flat arguments of a program, given those that are not constants."""
    specs, inputs = program.graph_signature.input_specs, iter(inputs)
    given = [spec.arg for spec in specs if spec.kind.name == "USER_INPUT"]
    return [arg.value if hasattr(arg, "value") else next(inputs) for arg in given]'''


class SavedGraph(FileGraph):
    """The graph of ``program.module()``.

    Args:
        arguments: Makes its placeholders' values from the file's inputs.
    """

    def __init__(
        self, module: GraphModule, arguments: Callable[[Sequence[Any]], list[Any]]
    ) -> None:
        self._module, self._arguments = module, arguments
        graph = module.graph
        self.nodes = [_read(node) for node in graph.nodes if node.op == "call_function"]
        returned = leaves(graph.output_node().args)
        self.results = [each.name for each in returned if isinstance(each, Node)]
        self._weights = {n.name: n.target for n in graph.find_nodes(op="get_attr")}

    def run(
        self,
        inputs: Sequence[Any],
        wanted: Collection[str],
        fed: Mapping[str, torch.Tensor],
    ) -> dict[str, Any]:
        interpreter = _Replacing(self._module, {*wanted}, fed)
        arguments = map(copy_leaf, self._arguments(inputs))
        with torch.no_grad():
            interpreter.run(*arguments, enable_io_processing=False)
        return interpreter.kept

    def weight(self, name: str) -> torch.Tensor | None:
        target = self._weights.get(name)
        value = attrgetter(target)(self._module) if target else None
        return value if isinstance(value, torch.Tensor) else None

    def define_value_in_file(self, script: Script) -> None:
        script.helpers |= dict.fromkeys([WITH_CONSTANTS, _VALUE_IN_FILE])

    def culprit_fields(self, nodes: Sequence[FileNode]) -> dict[str, Any]:
        return {"node": nodes[-1].name} if nodes else {}


class _Replacing(Interpreter):
    """Each value is copied, since a later node may write to it."""

    def __init__(
        self, module: GraphModule, wanted: set[str], fed: Mapping[str, torch.Tensor]
    ) -> None:
        super().__init__(module)
        self.kept: dict[str, Any] = {}
        self._wanted, self._fed = wanted, fed

    def run_node(self, n: Node) -> Any:
        value = super().run_node(n)
        if n.name in self._wanted:
            self.kept[n.name] = copy_leaf(value)
        if n.name not in self._fed:
            return value
        # A later `view` may count on the strides.
        return torch.empty_like(value).copy_(self._fed[n.name])


def _read(node: Node) -> FileNode:
    reads = tuple(each.name for each in node.all_input_nodes)
    return FileNode(node.name, label_of(node), node_module(node), reads, (node.name,))
