"""Snapshots of ONNX models.

A node is named after its first output, which is what other nodes read. An initializer
is listed just before the first node that reads it, because the order in which a
model holds them means nothing.
"""

import re
import zlib
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from fxwidgets.compat.fx_nodes import module_path
from fxwidgets.compat.onnx_translation import traced_location, traced_module
from fxwidgets.compat.stacks import printed_location
from fxwidgets.passes.node_cache import NodeCache
from fxwidgets.records.graphs import REFERENCE, GraphNode, Snapshot, scoped
from fxwidgets.records.notation import tensor_type
from fxwidgets.records.source import Location
from fxwidgets.values.nested import has_data

MAX_WRITTEN_INTEGERS = 8
DIGEST_SAMPLES = 4096

_GRAPHS = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
_QUOTED = re.compile(r"'([^']*)'")
_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}

_Graph = ir.Graph | ir.Function


def read_onnx(model: ir.Model | ir.Graph, memory: NodeCache) -> Snapshot:
    """The main graph, then its subgraphs, then the model's functions."""
    reader = _ModelReader(memory)
    if isinstance(model, ir.Graph):
        reader.read("", model)
    else:
        reader.read("", model.graph)
        for function in model.functions.values():
            reader.read(function.name.replace("__", "."), function)
    return memory.finish("onnx", reader.nodes)


class _ModelReader:
    """Builds the node records of one snapshot."""

    def __init__(self, memory: NodeCache) -> None:
        self.nodes: list[GraphNode] = []
        self._memory = memory
        self._names: dict[ir.Value | None, str] = {}
        self._taken: set[str] = set()
        self._scopes: set[str] = set()

    def read(self, scope: str, graph: _Graph) -> None:
        scope = _unique(scope, self._scopes)
        weights = {} if isinstance(graph, ir.Function) else graph.initializers
        unlisted = dict.fromkeys(weights.values())
        inputs = [value for value in graph.inputs if value not in unlisted]
        body = list(graph)
        # Named beforehand, since a pass may leave a graph out of order.
        for value in (*inputs, *unlisted):
            self._name(scope, (value,))
        names = [self._name(scope, node.outputs) for node in body]
        for value in inputs:
            self._leaf(value, "placeholder", scope)
        subgraphs: list[tuple[str, ir.Graph]] = []
        for node, name in zip(body, names, strict=True):
            for source in node.inputs:
                if source in unlisted:
                    del unlisted[source]
                    self._leaf(source, "get_attr", scope)
            attributes = tuple(node.attributes.data.values())
            self._operator(node, name, attributes, scope)
            if attributes:
                subgraphs += _subgraphs(attributes)
        for value in unlisted:
            self._leaf(value, "get_attr", scope)
        self._output(graph, scope)
        for inner_scope, inner in subgraphs:
            self.read(inner_scope, inner)

    def _name(self, scope: str, values: Any) -> str:
        own = values[0].name if values else None
        name = _unique(scoped(scope, own or "unnamed"), self._taken)
        for value in values:
            self._names[value] = name
        return name

    def _reused(self, key: Hashable, facts: tuple[Any, ...]) -> bool:
        """Reuse the earlier record of ``key``, if it was made from these facts."""
        seen = self._memory.earlier.get(key)
        if seen is None or seen[0] != facts:
            return False
        self._memory.current[key] = seen
        self.nodes.append(seen[1])
        return True

    def _add(self, key: Hashable, facts: tuple[Any, ...], **fields: Any) -> None:
        identity, (rule, replaces) = (
            self._memory.identity(key),
            self._memory.rewrite(key),
        )
        record = GraphNode(**fields, identity=identity, rule=rule, replaces=replaces)
        seen = self._memory.earlier.get(key)
        record = seen[1] if seen and seen[1] == record else record
        self._memory.current[key] = facts, record
        self.nodes.append(record)

    def _leaf(self, value: ir.Value, opcode: str, scope: str) -> None:
        name, tensor = self._names[value], value.const_value
        # The id comes first so that two different tensors are never compared.
        facts = (name, opcode, _type_facts(value), id(tensor), tensor)
        if self._reused(value, facts):
            return
        origin = value.metadata_props.get("pkg.torch.onnx.original_node_name")
        self._add(
            value,
            facts,
            name=name,
            opcode=opcode,
            target=name if tensor is None else _tensor_text(tensor),
            shape=_value_type(value),
            scope=scope,
            origins=(origin,) if origin else (),
        )

    def _operator(
        self, node: ir.Node, name: str, attributes: tuple[ir.Attr, ...], scope: str
    ) -> None:
        facts = (
            name,
            node.op_type,
            node.domain,
            node.inputs,
            [*map(self._names.get, node.inputs)],
            attributes,
            [*map(_type_facts, node.outputs)],
        )
        if self._reused(node, facts):
            return
        parts, inputs = self._references(node.inputs)
        parts += sorted(f"{a.name}={_attribute_text(a)}" for a in attributes)
        types = [*map(_value_type, node.outputs)]
        metadata = node.metadata_props
        module, origin = _scopes(metadata.get("pkg.torch.onnx.name_scopes", ""))
        self._add(
            node,
            facts,
            name=name,
            opcode="call_function",
            target=f"{node.domain}.{node.op_type}".lstrip("."),
            arguments=tuple(", ".join(parts).split(REFERENCE)),
            inputs=inputs,
            shape=_tuple_type(types),
            scope=scope,
            module=module,
            location=printed_location(metadata.get("pkg.torch.onnx.stack_trace", "")),
            origins=(scoped(scope, origin),) if origin else (),
        )

    def _output(self, graph: _Graph, scope: str) -> None:
        parts, inputs = self._references(graph.outputs)
        name = _unique(scoped(scope, "output"), self._taken)
        facts = (name, parts, inputs)
        if not self._reused(("output", scope), facts):
            text = f"({', '.join(parts)}{',' * (len(parts) == 1)})"
            self._add(
                ("output", scope),
                facts,
                name=name,
                opcode="output",
                target="output",
                arguments=tuple(text.split(REFERENCE)),
                inputs=inputs,
                scope=scope,
            )

    def _references(self, values: Any) -> tuple[list[str], tuple[str, ...]]:
        """The text of each value in a call, and the names that it refers to."""
        parts = [
            "None" if v is None else REFERENCE + (f"[{v.index()}]" if v.index() else "")
            for v in values
        ]
        given = (value for value in values if value is not None)
        return parts, tuple(self._names.get(v) or v.name or "unnamed" for v in given)


def _unique(name: str, taken: set[str]) -> str:
    """``name``, numbered if it is taken, as it can be until a pass fixes the names."""
    if name in taken:
        name = f"{name}#{len(taken)}"
    taken.add(name)
    return name


def _subgraphs(attributes: tuple[ir.Attr, ...]) -> Iterator[tuple[str, ir.Graph]]:
    for attribute in attributes:
        if attribute.type in _GRAPHS and not attribute.is_ref():
            several = attribute.type == ir.AttributeType.GRAPHS
            for graph in attribute.value if several else [attribute.value]:
                yield (graph.name or attribute.name).replace("__", "."), graph


@lru_cache(maxsize=16384)
def _scopes(written: str) -> tuple[str | None, str | None]:
    """The module and the FX node in ``['', 'blocks.0', 'add']``."""
    *paths, node = _QUOTED.findall(written) or [None]
    known = [path for path in map(module_path, paths) if path is not None]
    return (known[-1] if known else None), node


def module_of(node: ir.Node) -> str | None:
    """The module that a node came from, as either exporter has noted it."""
    module, _ = _scopes(node.metadata_props.get("pkg.torch.onnx.name_scopes", ""))
    return traced_module(node) if module is None else module


def location_of(node: ir.Node) -> Location | None:
    """The line that a node came from, if its exporter has noted one."""
    stack = node.metadata_props.get("pkg.torch.onnx.stack_trace")
    return printed_location(stack) if stack else traced_location(node)


def _type_facts(value: ir.Value) -> tuple[Any, Any]:
    shape = value.shape
    return value.dtype, None if shape is None else shape.dims


def _value_type(value: ir.Value) -> str:
    dtype, dims = _type_facts(value)
    if dtype is None or dims is None:
        return ""
    sizes = [d if isinstance(d, int) else d.value or "?" for d in dims]
    return tensor_type(torch_name(dtype), sizes)


def torch_name(dtype: ir.DataType) -> str:
    return _DTYPES.get(dtype.name, dtype.name.lower())


def _tuple_type(types: list[str]) -> str:
    if len(types) == 1 or not any(types):
        return types[0] if types else ""
    return f"({', '.join(text or '_' for text in types)})"


def _attribute_text(attribute: ir.Attr) -> str:
    if attribute.is_ref():
        return f"@{attribute.ref_attr_name}"
    if attribute.type in _GRAPHS:
        return "<graph>"
    value = attribute.value
    if attribute.type == ir.AttributeType.TENSOR:
        return (
            f"{tensor_type(torch_name(value.dtype), value.shape)} {_tensor_text(value)}"
        )
    if attribute.type == ir.AttributeType.TENSORS:
        return f"[{', '.join(map(_tensor_text, value))}]"
    if attribute.type == ir.AttributeType.FLOAT:
        return str(np.float32(value))  # As it is once the model has been saved.
    return repr(list(value) if isinstance(value, tuple) else value)


def _tensor_text(tensor: Any) -> str:
    """A scalar or a few integers in full. For weights, a digest of a sample of them."""
    raw = getattr(tensor, "raw", None)
    if isinstance(tensor, ir.ExternalTensor | ir.LazyTensor) or (
        isinstance(raw, torch.Tensor) and not has_data(raw)
    ):
        return "<weights>"
    whole = tensor.dtype.is_integer() or tensor.dtype == ir.DataType.BOOL
    if tensor.size <= (MAX_WRITTEN_INTEGERS if whole else 1):
        values = tensor.numpy()
        return str(values.tolist() if whole else values).replace(REFERENCE, "")
    # An odd stride does not keep to one column of a matrix of even width.
    stride = tensor.size // DIGEST_SAMPLES | 1
    if isinstance(raw, torch.Tensor):
        sample = raw.detach().reshape(-1)[::stride].cpu().contiguous()
        data = sample.view(torch.uint8).numpy().tobytes()
    else:
        data = tensor.numpy().reshape(-1)[::stride].tobytes()
    return f"<weights {zlib.crc32(data):08x}>"
