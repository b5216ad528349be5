"""What an FX node's metadata says about where it came from."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import fx

from fxwidgets.compat.stacks import printed_location
from fxwidgets.records.source import Location

_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
_SOURCE_KEYS = ("nn_module_stack", "stack_trace", "source_fn_stack", "from_node")
# Torch gives this in place of a path to the nodes that its own passes add.
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"
# Dynamo spells a path as the expression that reached it: L['self'].layers[0].
_DYNAMO_ROOT = re.compile(r"^(?:getattr\()*[LG]\['[^']*'\]")
_DYNAMO_STEP = re.compile(r"[^.,\[\]'() ]+")


def node_module(node: fx.Node) -> str | None:
    """The ``named_modules()`` path of the deepest module that made ``node``."""
    for path, _ in reversed((node.meta.get("nn_module_stack") or {}).values()):
        if path != _NO_MODULE:
            return module_path(path)
    return None


def module_calls(node: fx.Node) -> list[tuple[str, str]]:
    """The calls that made ``node``, from the root's: a key for each, and its path."""
    stack = (node.meta.get("nn_module_stack") or {}).items()
    paths = ((key, module_path(path)) for key, (path, _) in stack)
    return [("", ""), *((key, path) for key, path in paths if path)]


@lru_cache(maxsize=16384)
def module_path(spelled: str) -> str | None:
    """A path from a module stack, as ``named_modules()`` spells it."""
    if spelled == _NO_MODULE:
        return None
    root = _DYNAMO_ROOT.match(spelled)
    if root is None:
        return spelled
    steps = _DYNAMO_STEP.findall(spelled, root.end())
    return ".".join(step for step in steps if step != "_modules")


def node_location(node: fx.Node) -> Location | None:
    """The innermost line of the user's code that made ``node``."""
    stack_trace = node.meta.get("stack_trace")
    return printed_location(stack_trace) if stack_trace else None


def node_origins(node: fx.Node) -> tuple[str, ...]:
    """The names that ``node`` had in the graphs it was traced from, latest first."""
    names = []
    sources = node.meta.get("from_node")
    while sources:
        names.append(sources[0].name)
        sources = sources[0].from_node
    return tuple(names)


def node_value(node: fx.Node) -> Any:
    """The example value that a tracer left in the node's metadata, if any."""
    for key in ("val", "example_value", "tensor_meta"):
        if (value := node.meta.get(key)) is not None:
            return value
    return None


def operator_name(node: fx.Node) -> str | None:
    """The operator without its overload, such as ``aten.cummax``, if it calls one."""
    if node.op == "call_method":
        return f"Tensor.{node.target}"
    if node.op != "call_function":
        return None
    target = aten_operator(node.target)
    return target_name(getattr(target, "overloadpacket", target))


def aten_operator(target: Any) -> Any:
    """The operator that one of ExecuTorch's edge dialect wraps, or else ``target``."""
    is_edge = type(target).__name__ in ("EdgeOpOverload", "BackendOpOverload")
    return target._op if is_edge else target


def target_name(target: Any) -> str:
    """A callable's name, such as ``aten.add.Tensor`` or ``operator.getitem``."""
    if isinstance(target, _OPERATORS):
        return str(target)
    if (wrapped := aten_operator(target)) is not target:
        return f"edge.{wrapped}"
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    name: str = getattr(target, "__name__", type(target).__name__)
    module = getattr(target, "__module__", None)
    if module in (None, "builtins", "__main__"):
        return name
    public = {"_operator": "operator", "torch._C._nn": "torch.nn.functional"}
    return f"{public.get(module, module)}.{name}"


def is_aten_like(target: Any) -> bool:
    """Whether ``target`` is one overload of an operator under ``torch.ops``."""
    return isinstance(target, torch._ops.OpOverload)


def is_erased(node: fx.Node) -> bool:
    return node._erased


@contextmanager
def inheriting_from(node: fx.Node) -> Iterator[None]:
    """Give the nodes created in the block the module and source line of ``node``."""
    inherited = {key: node.meta[key] for key in _SOURCE_KEYS if key in node.meta}
    owner: Any = node.graph.owning_module

    def inherit(created: fx.Node) -> None:
        created.meta.update(inherited)

    owner._register_create_node_hook(inherit)
    try:
        yield
    finally:
        owner._unregister_create_node_hook(inherit)


def symbol_text(value: Any) -> str:
    """A symbolic number as text. Reading it adds no guard."""
    return _printed(value.node.expr)


@lru_cache(maxsize=4096, typed=True)
def _printed(expression: Any) -> str:
    return str(expression)  # SymPy takes as long to print this as we take for a node.


def label_of(node: fx.Node) -> str:
    """A node's operator without its overload, or else what it calls."""
    if node.op == "call_module" and (owner := node.graph.owning_module) is not None:
        return type(owner.get_submodule(str(node.target))).__name__
    return operator_name(node) or str(getattr(node.target, "__name__", node.target))


def is_runtime_assertion(node: fx.Node) -> bool:
    return "_assert_scalar" in node.name


def is_inlined_block(node: fx.Node) -> bool:
    """Whether it is a ``no_grad`` or ``autocast`` block, which decomposing inlines."""
    return "wrap_with_" in label_of(node)
