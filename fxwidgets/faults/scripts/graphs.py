"""An FX graph as the source of a module's class."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from fxwidgets.compat.fx_graphs import namespace_of, qualified_name
from fxwidgets.faults.scripts.layout import indented
from fxwidgets.faults.scripts.literals import attribute_name, graph_lines
from fxwidgets.faults.scripts.standalone import StandaloneScript


def graph_classes(
    script: StandaloneScript, name: str, graph: Graph, attributes: Mapping[str, Any]
) -> Iterator[str]:
    """The class of a graph, after those of its subgraphs.

    Args:
        attributes: What its ``get_attr`` and ``call_module`` nodes refer to.
    """
    setup = []
    for target, value in attributes.items():
        field = attribute_name(target)
        if isinstance(value, GraphModule):
            inner, children = f"{name}_{field}", dict(value.named_children())
            yield from graph_classes(script, inner, value.graph, children)
            setup.append(f"self.{field} = {inner}()")
        elif type(value) is torch.Tensor:
            source = script.named(value, field)
            setup.append(f"self.register_buffer({field!r}, {source})")
        else:
            setup.append(f"self.{field} = {script.named(value, field)}")
    calls = [node for node in graph.nodes if node.op == "call_function"]
    functions = {node.target: _function(script, node) for node in calls}
    body = "\n".join(graph_lines(graph, functions))
    if setup:
        statements = indented("\n".join(["super().__init__()", *setup]))
        body = f"def __init__(self):\n{statements}\n\n{body}"
    yield f"class {name}(torch.nn.Module):\n{indented(body)}"


def _function(script: StandaloneScript, node: Node) -> str:
    """What the script calls the function of a node."""
    name = qualified_name(node.target)
    module = sys.modules.get(name.rpartition(".")[0])
    if namespace_of(node.target):
        script.define_operator(node.target)
    elif name.startswith("torch.") or "." not in name:
        pass
    elif module is not None and script.can_import(module):
        script.imports.add(f"import {module.__name__}")
    else:
        return script.name_of(node.target, "function")
    return name
