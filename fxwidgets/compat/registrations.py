"""What the user's code has registered with torch, for a script to do again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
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


def parameter_names(operator: CustomOperator) -> dict[str, Any]:
    """Its parameters in order, each with its default or else ``...``."""
    arguments = torch._C.parse_schema(operator.name + operator.schema).arguments
    return {
        a.name: a.default_value if a.has_default_value() else ... for a in arguments
    }


def pytree_functions(cls: type) -> dict[str, Any] | None:
    """The arguments of ``register_pytree_node`` that registered a class, if any did."""
    if (node := pytree.SUPPORTED_NODES.get(cls)) is None:
        return None
    names = "flatten_fn", "unflatten_fn", "flatten_with_keys_fn"
    return {name: getattr(node, name) for name in names if getattr(node, name)}


def is_pytree_constant(cls: type) -> bool:
    return pytree.is_constant_class(cls)


@contextmanager
def registered_for_now(register: Callable[[], object]) -> Iterator[None]:
    """Undo afterwards the pytree classes and fake kernels that ``register`` adds."""
    classes, libraries = {*pytree.SUPPORTED_NODES}, [*torch.library._keep_alive]
    pending = len(pytree._cxx_pytree_pending_imports)
    unfaked = [op for op in custom_ops.OPDEFS.values() if op._abstract_fn is None]
    new_classes, new_libraries = set[type](), list[Any]()
    try:
        try:
            register()
        finally:
            new_classes = pytree.SUPPORTED_NODES.keys() - classes
            new_libraries = [n for n in torch.library._keep_alive if n not in libraries]
            del pytree._cxx_pytree_pending_imports[pending:]
        yield
    finally:
        for cls in new_classes:
            pytree._deregister_pytree_node(cls)
        for library in new_libraries:
            torch.library._keep_alive.remove(library)
            library._destroy()
        for operator in unfaked:
            operator._abstract_fn = None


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
