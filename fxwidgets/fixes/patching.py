"""The patches that apply fixes. A script has a copy of each that it uses."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def rewritten(function: Any, fixed: Any, **names: Any) -> Iterator[None]:
    """Run `fixed`'s code in `function`, with these globals if its file lacks them."""
    code, scope = function.__code__, function.__globals__
    added = {name: value for name, value in names.items() if name not in scope}
    for name, helper in added.items():
        if type(helper) is type(function):  # As if it were defined in that file.
            added[name] = type(helper)(
                helper.__code__, scope, name, helper.__defaults__
            )
    labels = {"co_name": code.co_name, "co_qualname": code.co_qualname}
    try:
        scope.update(added)
        function.__code__ = fixed.__code__.replace(**labels)
        yield
    finally:
        function.__code__ = code
        for name in added:
            scope.pop(name, None)


@contextlib.contextmanager
def assigned(module: Any, name: str, value: Any) -> Iterator[None]:
    """Give a module a submodule or a buffer, in place of any attribute of that name."""
    old = {name: vars(module)[name]} if name in vars(module) else {}
    layers = [*value.modules()] if hasattr(value, "modules") else []
    modes = [each.training for each in layers]
    try:
        vars(module).pop(name, None)
        if layers:
            module.add_module(name, value.train(module.training))
        else:
            module.register_buffer(name, value.detach(), persistent=False)
        yield
    finally:
        with contextlib.suppress(AttributeError):
            delattr(module, name)
        vars(module).update(old)
        for layer, mode in zip(layers, modes, strict=True):
            layer.training = mode


@contextlib.contextmanager
def precomputed(model: Any, cls: type, scope: Any, **buffers: Any) -> Iterator[None]:
    """Give each `cls` in the model these buffers, computed with the globals `scope`."""
    with contextlib.ExitStack() as stack:
        for module in [each for each in model.modules() if isinstance(each, cls)]:
            for name, compute in buffers.items():
                value = type(compute)(compute.__code__, scope)(module)
                stack.enter_context(assigned(module, name, value))
        yield
