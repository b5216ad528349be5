"""Private APIs of FX graphs and operators, for running a graph node by node."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx._pytree import tree_flatten_spec
from torch.fx.node import _get_qualified_name


def user_inputs(
    program: ExportedProgram, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    """The arguments of a call, in the order of the program's user inputs."""
    return tree_flatten_spec((tuple(args), dict(kwargs)), program.call_spec.in_spec)


def placeholder_values(graph: GraphModule, arguments: Sequence[Any]) -> Sequence[Any]:
    """The arguments of a graph module's ``forward``, flattened as its code does it."""
    info = getattr(graph.graph._codegen, "pytree_info", None)
    if info is None:
        return arguments
    spec = info.in_spec
    if [child.type for child in spec.children()] != [tuple, dict]:
        return tree_flatten_spec(tuple(arguments), spec)
    count, names = spec.child(0).num_children, spec.child(1).context
    keywords = dict(zip(names, arguments[count:], strict=True))
    return tree_flatten_spec((tuple(arguments[:count]), keywords), spec)


def is_input_guard(node: Node) -> bool:
    """Whether it is the check of input sizes that ``program.module()`` inserts."""
    return node.op == "call_module" and node.target == "_guards_fn"


def namespace_of(target: object) -> str | None:
    """``aten`` for an ATen operator; ``None`` for what is not in ``torch.ops``."""
    if isinstance(target, torch._ops.OperatorBase):
        return str(target.namespace)  # type: ignore[attr-defined]
    if isinstance(target, torch._ops.OpOverloadPacket):
        return target._qualified_op_name.partition("::")[0]
    return None


def may_draw(target: object) -> bool:
    """False for an ATen operator that is known to draw no random numbers."""
    if not isinstance(target, torch._ops.OpOverload) or target.namespace != "aten":
        return True
    return torch.Tag.nondeterministic_seeded in target.tags


def schema_of(target: object) -> str | None:
    """An operator's schema, such as ``mine::clip(Tensor x) -> Tensor``."""
    return str(target._schema) if isinstance(target, torch._ops.OpOverload) else None


def defining_module(target: object) -> str | None:
    """The Python module whose ``torch.library.custom_op`` made this operator."""
    name = target.name() if isinstance(target, torch._ops.OpOverload) else ""
    definition = torch._library.custom_ops.OPDEFS.get(name)
    return definition._init_fn.__module__ if definition else None


def qualified_name(target: Any) -> str:
    """A node's function as code spells it, such as ``torch.ops.aten.sin.default``."""
    if namespace_of(target) == "higher_order":
        return f"torch.ops.higher_order.{target.name()}"
    if namespace_of(target):
        return f"torch.ops.{target}"
    return _get_qualified_name(target).replace("_operator.", "operator.", 1)


def origin_operator(node: Node) -> str | None:
    """The operator that was captured, before any retrace lowered it to this node."""
    found = None
    sources = node.meta.get("from_node")
    while sources:
        found, sources = str(sources[0].target), sources[0].from_node
    if found is None or found.count(".") != 2 or found.startswith(("<", "torch.")):
        return None
    return found.rpartition(".")[0]


def entered_subgraph(
    target: object, args: Sequence[Any]
) -> tuple[GraphModule, tuple[Any, ...]] | None:
    """The subgraph that a ``cond`` or a ``no_grad`` block runs, and on what."""
    if target is torch.ops.higher_order.cond:
        predicate, if_true, if_false, operands = args
        return if_true if predicate else if_false, tuple(operands)
    if namespace_of(target) and qualified_name(target).endswith("set_grad_enabled"):
        return args[1], tuple(args[2:])
    return None


def example_size(value: Any) -> Any:
    """A symbolic number's hint, or 2 if it has none. It adds no guard."""
    if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return value
    hint = value.node.hint
    return value.node.pytype(2) if hint is None else hint
