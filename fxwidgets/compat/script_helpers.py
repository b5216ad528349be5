"""The helpers of fixes that need private names. A script or a diff has a copy."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


def _decomposed(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """Call torch's own decomposition of an operator in its place."""
    function = torch._decomp.decomposition_table.get(operator, operator.decompose)
    return function(*args, **kwargs)


def _kernel_of(name: str) -> Any:
    """The Python function of a custom operator, whose operators an export sees."""
    return torch._library.custom_ops.OPDEFS[name]._init_fn


def register_attributes(cls: Any) -> None:
    """Let an export take an instance apart by its attributes, and build it again."""
    pytree = torch.utils._pytree

    def flatten(value: Any) -> Any:
        return [*vars(value).values()], [*vars(value)]

    def with_keys(value: Any) -> Any:
        named = [(pytree.GetAttrKey(k), part) for k, part in vars(value).items()]
        return named, [*vars(value)]

    def unflatten(parts: Any, names: Any) -> Any:
        value = object.__new__(cls)
        vars(value).update(zip(names, parts, strict=True))
        return value

    name = f"{cls.__module__}.{cls.__qualname__}"
    pytree.register_pytree_node(
        cls,
        flatten,
        unflatten,
        serialized_type_name=name,
        flatten_with_keys_fn=with_keys,
    )


@contextlib.contextmanager
def implemented(model: Any, option: str, choice: str) -> Iterator[None]:
    """Act as if a transformers model had been loaded with `option=choice`."""
    configs = [getattr(module, "config", None) for module in model.modules()]
    name = f"_{option}_internal"
    old = [(each, getattr(each, name)) for each in configs if hasattr(each, name)]
    try:
        for config, _ in old:
            setattr(config, name, choice)
        yield
    finally:
        for config, value in old:
            setattr(config, name, value)


def implementation_of(module: Any, option: str) -> str | None:
    """What a module of transformers has for an option that ``implemented`` sets."""
    return getattr(getattr(module, "config", None), f"_{option}_internal", None)


def decomposable(name: str, args: Any, kwargs: Any) -> str | None:
    """The ATen overload that takes these arguments, if torch can decompose it."""
    with contextlib.suppress(Exception):
        overload = torch._C._jit_resolve_packet(f"aten::{name}", *args, **kwargs)
        operator = getattr(getattr(torch.ops.aten, name), overload)
        if operator in torch._decomp.decomposition_table or operator._can_decompose():
            return f"torch.ops.aten.{name}.{overload}"
    return None


def with_suggested_dims(suggestions: list[str], dynamic_shapes: Any) -> Any:
    """The specification with the ``Dim``s that torch's error suggests."""
    refine = torch.export.dynamic_shapes.refine_dynamic_shapes_from_suggested_fixes
    return refine("\n".join(["Suggested fixes:", *suggestions]), dynamic_shapes)


def has_python_kernel(name: str) -> bool:
    """Whether ``_kernel_of`` finds one for an operator such as ``library::name``."""
    return name in torch._library.custom_ops.OPDEFS
