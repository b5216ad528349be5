"""Snapshots of TorchScript graphs, which have no public interface."""

from collections.abc import Iterator
from typing import Any, TypeGuard

import torch

from fxwidgets.compat.stacks import printed_frames, script_frames, user_location
from fxwidgets.records.graphs import REFERENCE, GraphNode, Snapshot, scoped
from fxwidgets.records.notation import tensor_type

_MAX_WRITTEN_INTEGERS = 8


def is_jit_graph(value: object) -> TypeGuard[torch.Graph]:
    return isinstance(value, torch._C.Graph)


def read_jit(graph: Any) -> Snapshot:
    """The graph's nodes, followed by those of its blocks."""
    nodes: list[GraphNode] = []
    blocks = [("", graph)]
    for scope, block in blocks:
        for value in block.inputs():
            name, shape = _name(value), _type(value)
            nodes.append(GraphNode(name, "placeholder", name, shape=shape, scope=scope))
        for node in block.nodes():
            outputs = list(node.outputs())
            name = _name(outputs[0]) if outputs else f"effect_{len(nodes)}"
            nodes.append(_record(node, name, outputs, scope))
            blocks += [(f"{name}.{i}", inner) for i, inner in enumerate(node.blocks())]
        parts, inputs = _references(block.outputs())
        pieces = tuple(f"({', '.join(parts)})".split(REFERENCE))
        name = scoped(scope, "return")
        nodes.append(GraphNode(name, "output", "output", pieces, inputs, scope=scope))
    return Snapshot("torchscript", tuple(nodes))


def _record(node: Any, name: str, outputs: list[Any], scope: str) -> GraphNode:
    parts, inputs = _references(node.inputs())
    parts += [f"{key}={_attribute(node, key)}" for key in node.attributeNames()]
    types = [*map(_type, outputs)]
    is_tuple = len(types) > 1 and all(types)
    source = node.sourceRange()  # Scripted code gives it in Python's format, reversed.
    return GraphNode(
        name,
        "call_function",
        node.kind().removeprefix("onnx::").replace("::", "."),
        tuple(", ".join(parts).split(REFERENCE)),
        inputs,
        f"({', '.join(types)})" if is_tuple else "".join(types[:1]),
        scope,
        _module(node.scopeName()),
        user_location(script_frames(source) or printed_frames(source)[::-1]),
    )


def _references(values: Iterator[Any]) -> tuple[list[str], tuple[str, ...]]:
    parts, names = [], []
    for value in values:
        producer = value.node()
        later_output = producer.kind() != "prim::Param" and value.offset()
        parts.append(REFERENCE + (f"[{value.offset()}]" if later_output else ""))
        names.append(_name(producer.outputsAt(0) if later_output else value))
    return parts, tuple(names)


def _name(value: Any) -> str:
    return f"%{value.debugName()}"


def _type(value: Any) -> str:
    kind = value.type()
    if not isinstance(kind, torch._C.TensorType) or None in (kind.dtype(), kind.dim()):
        return ""
    sizes = ["?" if size is None else size for size in kind.varyingSizes() or ()]
    return tensor_type(str(kind.dtype()).removeprefix("torch."), sizes)


def _attribute(node: Any, key: str) -> str:
    kind = node.kindOf(key)
    if kind in ("f", "fs", "i", "is", "s", "ss"):
        return repr(getattr(node, kind)(key))
    if kind != "t":
        return "…"
    tensor = node.t(key)
    most = 1 if tensor.is_floating_point() else _MAX_WRITTEN_INTEGERS
    return str(tensor.tolist()) if tensor.numel() <= most else "<weights>"


def _module(scope_name: str) -> str | None:
    """The path in ``Net::/Block::blocks.0/Linear::mixer``."""
    if not scope_name:
        return None
    path: list[str] = []
    for step in scope_name.split("/"):
        atoms = [*filter(None, step.rpartition("::")[2].split("."))]
        # A numbered child repeats the name of its container, called or not.
        repeated = len(atoms) > 1 and path[1 - len(atoms) :] == atoms[:-1]
        path += atoms[-1:] if repeated else atoms
    return ".".join(path)
