"""Private APIs of ``nn.Module`` and of the wrappers that torch puts around one."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from fxwidgets.compat.patching import patch

MODULE_CALL = "_call_impl"
"""The name of the frame in which torch calls a module's hooks and ``forward``."""

_MEMBERS = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
_FORWARD_HOOKS = ("_forward_hooks", "_forward_pre_hooks")

AS_MODULE = f'''\
def as_module(forward, owner=None):
    """A module with this forward, and with the submodules and weights of `owner`."""
    module = torch.nn.Module().eval()
    module.forward = forward
    if owner is not None:
        module.training = owner.training
        shared = {", ".join(map(repr, _MEMBERS))}
        vars(module).update({{name: vars(owner)[name] for name in shared}})
    return module'''
"""``share_members`` for a script."""


def children(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Like ``named_children()``, but a child with two names comes twice."""
    return ((k, child) for k, child in module._modules.items() if child is not None)


def own_parameters(module: nn.Module) -> list[nn.Parameter]:
    """Like ``parameters(recurse=False)``, at a tenth of its cost."""
    return [each for each in module._parameters.values() if each is not None]


def own_tensors(module: nn.Module) -> list[torch.Tensor]:
    """Its own parameters and buffers."""
    buffers = (each for each in module._buffers.values() if each is not None)
    return [*own_parameters(module), *buffers]


def named_weights(root: nn.Module) -> dict[str, torch.Tensor]:
    """Parameters, buffers and tensors that are plain attributes, by their paths."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in root.named_modules()
        for table in (module._parameters, module._buffers, vars(module))
        for name, value in table.items()
        if isinstance(value, torch.Tensor)
    }


def share_members(module: nn.Module, owner: nn.Module) -> None:
    """Make ``module`` share the submodules, parameters and buffers of ``owner``."""
    vars(module).update({name: vars(owner)[name] for name in _MEMBERS})


def adopt(parent: nn.Module, name: str, child: nn.Module) -> None:
    """Like ``add_module``, but ``name`` may also be an attribute of ``parent``."""
    parent._modules[name] = child


def forward_hooks(module: nn.Module) -> list[Callable[..., Any]]:
    """Those that run before its ``forward``, and those that run after it."""
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def hook_sources(module: nn.Module) -> Iterator[tuple[str, Callable[..., Any]]]:
    """Each forward hook, after an expression for it with ``{}`` for the module."""
    for table in _FORWARD_HOOKS:
        for index, hook in enumerate(vars(module).get(table, {}).values()):
            yield f"[*{{}}.{table}.values()][{index}]", hook


def silence_hooks(module: nn.Module) -> None:
    """Turn the module's forward hooks off until the patch scope ends."""
    for table in _FORWARD_HOOKS:
        patch(module, table, lambda hooks: type(hooks)())


def hide_members(module: nn.Module, is_hidden: Callable[[Any], bool]) -> None:
    """Take away some weights and attributes of a module until the patch scope ends."""

    def put(name: str, value: object) -> None:
        patch(module, name, lambda _: value)

    for name, value in [*vars(module).items()]:
        if name in ("_parameters", "_buffers"):
            put(name, {k: each for k, each in value.items() if not is_hidden(each)})
        elif is_hidden(value):
            put(name, object())
    # Exporters call these, and a module's own versions may read its weights.
    for method in ("_save_to_state_dict", "extra_repr"):
        put(method, partial(getattr(nn.Module, method), module))


def uncompiled(model: Any) -> Any:
    """What ``torch.compile`` was given, if ``model`` is its result."""
    dynamo = sys.modules.get("torch._dynamo.eval_frame")  # It is slow to import.
    if dynamo is None:
        return model
    # A user's wrapper may forward or copy their marker attributes, so test the class.
    while isinstance(model, dynamo.OptimizedModule):
        model = model._orig_mod
    return model if isinstance(model, nn.Module) else dynamo.innermost_fn(model)


def has_forward(module: nn.Module) -> bool:
    """False for containers such as ``ModuleList``."""
    forward = getattr(module, "forward", nn.Module.forward)
    return getattr(forward, "__func__", forward) is not nn.Module.forward


def is_call_frame(function_name: str) -> bool:
    """Whether a frame of this name, with a module as ``self``, is a call of it."""
    return function_name in ("forward", MODULE_CALL)


def is_input_check(module: nn.Module) -> bool:
    """Whether it is the part of an exported program that checks the inputs' sizes."""
    return type(module).__name__ == "GuardsFn"


def uncompiled_source(model: Any, name: str) -> str:
    """An expression for ``uncompiled(model)``, where ``name`` holds ``model``."""
    return (
        f"{name}._orig_mod" if isinstance(model, nn.Module) else f"{name}.__wrapped__"
    )
