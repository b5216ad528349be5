"""A graph and its values as Python source, as a person would write them."""

import keyword
import math
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from fxwidgets.compat.fx_graphs import qualified_name


def function_lines(graph: Graph, name: str, *, method: bool) -> list[str]:
    """The graph as a function. Attributes are ``self``'s, under ``attribute_name``."""
    nodes = list(graph.nodes)
    parameters = [node.name for node in nodes if node.op == "placeholder"]
    body = [
        f"return {literal(node.args[0])}"
        if node.op == "output"
        else f"{node.name} = {_expression(node)}"
        for node in nodes
        if node.op != "placeholder"
    ]
    header = f"def {name}({', '.join(['self'] * method + parameters)}):"
    return [header, *(f"    {line}" for line in body)]


def attribute_name(target: object) -> str:
    """A dotted path, such as ``layers.0.weight``, as one identifier."""
    name = "".join(c if f"_{c}".isidentifier() else "_" for c in str(target))
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"


def literal(value: Any) -> str:
    """Source for a node's argument or a small value.

    >>> literal([1, -float("inf"), (torch.int64,)])
    '[1, float("-inf"), (torch.int64,)]'
    """
    match value:
        case Node():
            return value.name
        case torch.Size():
            return f"torch.Size({list(value)})"
        case tuple():
            return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case dict():
            items = (f"{literal(k)}: {literal(v)}" for k, v in value.items())
            return f"{{{', '.join(items)}}}"
        case slice():
            return f"slice{literal((value.start, value.stop, value.step))}"
        case complex():
            return f"complex{literal((value.real, value.imag))}"
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case torch.device():
            return f"torch.device({str(value)!r})"
    return qualified_name(value) if callable(value) else repr(value)


def _expression(node: Node) -> str:
    args = [literal(argument) for argument in node.args]
    args += [f"{name}={literal(value)}" for name, value in node.kwargs.items()]
    if node.op == "get_attr":
        return f"self.{attribute_name(node.target)}"
    if node.op == "call_module":
        return f"self.{attribute_name(node.target)}({', '.join(args)})"
    if node.op == "call_method":
        return f"{args[0]}.{node.target}({', '.join(args[1:])})"
    if node.target is operator.getitem:
        return f"{args[0]}[{args[1]}]"
    return f"{qualified_name(node.target)}({', '.join(args)})"
