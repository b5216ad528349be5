"""What the user's code has registered with torch, for a script to do again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch._library import custom_ops, simple_registry
from torch.utils import _pytree as pytree

_BLANK = vars(nn.Module())
_TABLES = ("_parameters", "_buffers", "_modules")


class CustomOperator(NamedTuple):
    """An operator that was defined in Python.

    Attributes:
        kernel: Known only if it was made with ``torch.library.custom_op``.
    """

    name: str
    schema: str
    kernel: Callable[..., Any] | None
    fake: Callable[..., Any] | None


def custom_operator(value: Any) -> CustomOperator | None:
    """The definition behind an operator, its packet, or what ``custom_op`` returned."""
    if isinstance(value, custom_ops.CustomOpDef):
        value = value._opoverload
    if isinstance(value, torch._ops.OpOverloadPacket) and value.overloads():
        value = getattr(value, value.overloads()[0])
    if not isinstance(value, torch._ops.OpOverload) or not value._defined_in_python:
        return None
    name, schema = value.name(), "(" + str(value._schema).partition("(")[2]
    if definition := custom_ops.OPDEFS.get(name):
        return CustomOperator(
            name, schema, definition._init_fn, definition._abstract_fn
        )
    fake = simple_registry.singleton.find(name).fake_impl.kernel
    return CustomOperator(name, schema, None, fake and fake.func)


def written_arguments(operator: CustomOperator) -> list[str]:
    """The ``mutates_args`` of an operator."""
    arguments = torch._C.parse_schema(operator.name + operator.schema).arguments
    return [a.name for a in arguments if a.alias_info and a.alias_info.is_write]


def pytree_functions(cls: type) -> dict[str, Any] | None:
    """The arguments of ``register_pytree_node`` that registered a class, if any did."""
    if (node := pytree.SUPPORTED_NODES.get(cls)) is None:
        return None
    names = "flatten_fn", "unflatten_fn", "flatten_with_keys_fn"
    return {name: getattr(node, name) for name in names if getattr(node, name)}


def is_pytree_constant(cls: type) -> bool:
    return pytree.is_constant_class(cls)


def members_of(module: nn.Module) -> dict[str, Any]:
    """All that it has and a new ``nn.Module`` lacks, forward hooks too, in order."""
    state = vars(module)
    own = {
        name: value
        for name, value in state.items()
        if (name not in _BLANK and name != "_compiled_call_impl")
        or (name.startswith("_forward_") and value)
    }
    return own | {k: v for table in _TABLES for k, v in state.get(table, {}).items()}


def buffer_persistence(module: nn.Module) -> dict[str, bool]:
    """For each of its own buffers, whether the ``state_dict`` has it."""
    return {k: k not in module._non_persistent_buffers_set for k in module._buffers}


def has_pre_hooks(module: nn.Module) -> bool:
    return bool(module._forward_pre_hooks)
