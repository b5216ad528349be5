"""A graph and its values as Python source, as a person would write them."""

import keyword
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from fxwidgets.compat.fx_graphs import qualified_name

LITERALS = (
    *(bool, int, float, complex, str, bytes, slice, type(None), type(...)),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
"""The types of leaf that ``literal`` can write."""

Special = Callable[[Any, int], str | None]


class _Source(str):
    """Text that is source already."""


def graph_lines(graph: Graph, functions: Mapping[Any, str] | None = None) -> list[str]:
    """A graph as a ``forward``. Its attributes are named by ``attribute_name``."""
    nodes = list(graph.nodes)
    return forward_lines(
        [node for node in nodes if node.op == "placeholder"],
        [node for node in nodes if node.op.startswith("call")],
        graph.output_node().args[0],
        {n: f"self.{attribute_name(n.target)}" for n in nodes if n.op == "get_attr"},
        functions,
    )


def forward_lines(
    inputs: Iterable[Node],
    nodes: Iterable[Node],
    outputs: Any,
    spelled: Mapping[Node, str],
    functions: Mapping[Any, str] | None = None,
) -> list[str]:
    """Some nodes as a ``forward``.

    Args:
        spelled: The source for each value that is neither an input nor made here.
        functions: The source for functions that do not go by their qualified names.
    """

    def source(node: Node) -> Any:
        return _Source(spelled.get(node, node.name))

    body = [
        f"{n.name} = "
        + _expression(n, *map_arg((n.args, n.kwargs), source), functions or {})
        for n in nodes
    ]
    body.append(f"return {literal(map_arg(outputs, source))}")
    parameters = ", ".join(["self", *(node.name for node in inputs)])
    return [f"def forward({parameters}):", *(f"    {line}" for line in body)]


def attribute_name(target: object) -> str:
    """A dotted path, such as ``layers.0.weight``, as one identifier."""
    name = re.sub(r"\W", "_", str(target))
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"


def literal(value: Any, special: Special | None = None, depth: int = 0) -> str:
    """Source for a node's argument or a small value.

    Args:
        special: Called first on each part, with its depth, and may return its source.

    >>> literal([1, -float("inf"), (torch.int64,)])
    '[1, float("-inf"), (torch.int64,)]'
    """
    if special and (source := special(value, depth)):
        return source
    part = partial(literal, special=special, depth=depth + 1)
    match value:
        case _Source():
            return value
        case torch.Size():
            return f"torch.Size({list(value)})"
        case tuple():
            return f"({', '.join(map(part, value))}{',' * (len(value) == 1)})"
        case list():
            return f"[{', '.join(map(part, value))}]"
        case dict():
            items = (f"{part(k)}: {part(v)}" for k, v in value.items())
            return f"{{{', '.join(items)}}}"
        case slice():
            return f"slice{part((value.start, value.stop, value.step))}"
        case complex():
            return f"complex{part((value.real, value.imag))}"
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case torch.device():
            return f"torch.device({str(value)!r})"
    return qualified_name(value) if callable(value) else repr(value)


def _expression(
    node: Node,
    positional: Iterable[Any],
    keywords: Mapping[str, Any],
    functions: Mapping[Any, str],
) -> str:
    args = [literal(argument) for argument in positional]
    args += [f"{name}={literal(value)}" for name, value in keywords.items()]
    if node.op == "call_module":
        return f"self.{attribute_name(node.target)}({', '.join(args)})"
    if node.op == "call_method":
        return f"{args[0]}.{node.target}({', '.join(args[1:])})"
    if node.target is operator.getitem:
        return f"{args[0]}[{args[1]}]"
    function = functions.get(node.target) or qualified_name(node.target)
    return f"{function}({', '.join(args)})"
