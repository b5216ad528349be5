"""Snapshots of FX graphs."""

from functools import lru_cache
from itertools import chain
from typing import Any

import torch
from torch import fx, nn

from fxwidgets.compat.fx_nodes import (
    node_location,
    node_module,
    node_origins,
    node_value,
    symbol_text,
    target_name,
)
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.passes.module_settings import settings_text
from fxwidgets.passes.node_cache import NodeCache
from fxwidgets.records.graphs import REFERENCE, GraphNode, Snapshot, scoped
from fxwidgets.records.notation import tensor_type

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SEQUENCES = (list, tuple)
_PRINTABLE = (int, float, complex, str, bytes, type(None), type(...), range)
_TORCH_CONSTANTS = (torch.dtype, torch.device, torch.layout, torch.memory_format)


def read_fx(source: fx.GraphModule | fx.Graph, memory: NodeCache) -> Snapshot:
    """The nodes of the graph, then those of its subgraphs."""
    graph = source if isinstance(source, fx.Graph) else source.graph
    owner = graph.owning_module if source is graph else source
    nodes: list[GraphNode] = []
    pending: dict[fx.Graph, tuple[str, Any]] = {graph: ("", owner)}
    queue = [graph]
    # During an export, torch's function modes would see each read of a shape.
    with functions_unobserved():
        for current in queue:
            scope, module = pending[current]
            for path, inner in _read_graph(current, module, scope, memory, nodes):
                if inner.graph not in pending:
                    pending[inner.graph] = (f"{scope}.{path}".lstrip("."), inner)
                    queue.append(inner.graph)
    return memory.finish("fx", nodes)


def attribute(owner: nn.Module | None, path: str) -> Any:
    """The target of a ``get_attr`` or ``call_module`` node; ``None`` if missing."""
    value: Any = owner
    for name in path.split("."):
        value = getattr(value, name, None)
    return value


def value_type(value: Any) -> str:
    """A value's dtype and sizes, such as ``f32[s0, 8]``; empty if it has none."""
    if hasattr(value, "dtype") and not getattr(value, "is_nested", False):
        sizes = [s if type(s) is int else symbol_text(s) for s in value.shape]
        return _tensor_type(value.dtype, *sizes)
    if isinstance(value, _SYMBOLS):
        return f"Sym[{symbol_text(value)}]"
    if isinstance(value, tuple | list) and any(parts := [*map(value_type, value)]):
        return f"({', '.join(part or '_' for part in parts)})"
    return ""


@lru_cache(maxsize=4096)
def _tensor_type(dtype: torch.dtype, *sizes: int | str) -> str:
    return tensor_type(str(dtype).removeprefix("torch."), sizes)


def _read_graph(
    graph: fx.Graph,
    owner: nn.Module | None,
    scope: str,
    memory: NodeCache,
    nodes: list[GraphNode],
) -> list[tuple[str, fx.GraphModule]]:
    """Append the graph's nodes to ``nodes``, and return the subgraphs that it uses."""
    earlier, current = memory.earlier, memory.current
    subgraphs = []
    renamed: set[fx.Node] = set()
    for node in graph.nodes:
        target, value, settings = node.target, node_value(node), ""
        if node.op in ("get_attr", "call_module"):
            attr = attribute(owner, target)
            if isinstance(attr, fx.GraphModule):
                subgraphs.append((target, attr))
            elif node.op == "call_module":
                target, settings = _module_text(target, attr), settings_text(attr)
        # FX replaces a node's arguments and never mutates them, so their identity
        # tells cheaply whether the cached record is still valid.
        texts = node.name, node.op, target, settings, scope
        cache_key = texts, node.args, node.kwargs, value
        seen = earlier.get(node)
        if seen is not None and seen[0][0][0] != node.name:
            renamed.add(node)
        if (
            seen is None
            or not _same_key(seen[0], cache_key)
            or (renamed and not renamed.isdisjoint(node.all_input_nodes))
        ):
            record = _record(
                node, target, settings, value, scope, memory.identity(node)
            )
            seen = cache_key, (seen[1] if seen and seen[1] == record else record)
        current[node] = seen
        nodes.append(seen[1])
    return subgraphs


def _same_key(old: tuple[Any, ...], new: tuple[Any, ...]) -> bool:
    same_call = old[1] is new[1] and old[2] is new[2]
    return same_call and old[3] is new[3] and old[0] == new[0]


def _record(
    node: fx.Node, target: Any, settings: str, value: Any, scope: str, identity: int
) -> GraphNode:
    read: list[fx.Node] = []
    parts = [_text(argument, read) for argument in node.args]
    for key, argument in node.kwargs.items():
        parts.append(f"{key}={_text(argument, read)}")
    if settings:
        parts.append(f"<{settings.replace(REFERENCE, '')}>")
    inputs = [source.name for source in read]
    # The metadata that torch leaves on these two is that of a neighbouring node.
    has_source = node.op not in ("placeholder", "output")
    origins = node_origins(node) if has_source else ()
    if scope:
        inputs = [scoped(scope, name) for name in inputs]
        origins = tuple(scoped(scope, name) for name in origins)
    return GraphNode(
        scoped(scope, node.name),
        node.op,
        target if isinstance(target, str) else target_name(target),
        tuple(", ".join(parts).split(REFERENCE)),
        tuple(inputs),
        "" if node.op == "output" else value_type(value),
        scope,
        node_module(node) if has_source else None,
        node_location(node) if has_source else None,
        origins,
        identity,
    )


def _text(value: Any, read: list[fx.Node]) -> str:
    """An argument as text. Each node becomes ``REFERENCE`` and is added to ``read``."""
    if isinstance(value, fx.Node):
        read.append(value)
        return REFERENCE
    if isinstance(value, _PRINTABLE):
        return repr(value)
    if isinstance(value, _SEQUENCES):
        items = ", ".join([_text(item, read) for item in value])
        if isinstance(value, list):
            return f"[{items}]"
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, dict):
        entries = (f"{_text(k, read)}: {_text(v, read)}" for k, v in value.items())
        return f"{{{', '.join(entries)}}}"
    if isinstance(value, slice):
        return "slice" + _text((value.start, value.stop, value.step), read)
    return _object_text(value).replace(REFERENCE, "")


def _object_text(value: Any) -> str:
    if isinstance(value, _TORCH_CONSTANTS):
        return str(value)
    if isinstance(value, _SYMBOLS):
        return symbol_text(value)
    if isinstance(value, torch.Tensor):
        return f"<{value_type(value)}>"
    if callable(value):
        return target_name(value)
    text = repr(value)
    # An address would make each copy of the graph differ.
    return f"<{type(value).__name__}>" if " at 0x" in text else text


def _module_text(path: str, module: Any) -> str:
    """``Linear[layers.0]``; just ``ReLU()`` if it has no weights or children."""
    if not isinstance(module, nn.Module):
        return path
    name = type(module).__name__
    members = chain(module.children(), module.parameters(), module.buffers())
    if next(members, None) is not None:
        return f"{name}[{path}]"
    return f"{name}({module.extra_repr()})"
