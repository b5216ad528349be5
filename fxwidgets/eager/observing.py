"""Intercepting every call of every submodule.

Hooks miss direct ``forward`` calls. A ``forward`` set on an instance is copied along
with it, and stays bound to the original. So the classes are patched temporarily.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling

from fxwidgets.compat.modules import has_forward
from fxwidgets.compat.patching import patch, patch_scope
from fxwidgets.values.inputs import InputSet

Forward = Callable[..., Any]
Around = Callable[[str, Forward, InputSet], Any]
"""Takes a module's path, its ``forward`` and the arguments, and makes the call."""


class ModulePaths:
    """The modules of a model by path, and their paths by module."""

    def __init__(self, model: nn.Module) -> None:
        self.modules: dict[str, nn.Module] = dict(model.named_modules())
        # An export calls some modules through proxies, which share their __dict__.
        self._paths = {id(vars(m)): path for path, m in self.modules.items()}

    def path_of(self, value: object) -> str | None:
        is_module = isinstance(value, nn.Module)
        return self._paths.get(id(vars(value))) if is_module else None


class CurrentModule:
    """Publishes the running module's path, for a parent process to read on a crash."""

    def __init__(self) -> None:
        self.tell: Callable[[str | None], None] = lambda path: None
        self.path: str | None = None

    def move(self, path: str | None) -> str | None:
        """Record that ``path`` is running, and return the previous path."""
        before, self.path = self.path, path
        self.tell(path)
        return before


current_module = CurrentModule()


@contextmanager
def observed(paths: ModulePaths, around: Around) -> Iterator[None]:
    """Send each call of a module's ``forward`` through ``around``."""

    def call(path: str, forward: Forward, args: Any, kwargs: Any) -> Any:
        caller = current_module.move(path)
        try:
            return around(path, forward, InputSet(args, kwargs))
        finally:
            current_module.move(caller)

    by_class: dict[type, dict[int, str]] = {}
    with patch_scope():
        for path, module in paths.modules.items():
            cls, attributes = type(module), vars(module)
            if "forward" not in attributes and (cls in by_class or _has_method(cls)):
                by_class.setdefault(cls, {})[id(attributes)] = path
            elif has_forward(module):
                patch(module, "forward", functools.partial(_wrap_bound, call, path))
        for cls, instances in by_class.items():
            patch(cls, "forward", functools.partial(_wrap_method, call, instances))
        yield


def _has_method(cls: type) -> bool:
    """Whether the class defines ``forward`` as an ordinary method."""
    forward = next(vars(c)["forward"] for c in cls.__mro__ if "forward" in vars(c))
    return inspect.isfunction(forward) and forward is not nn.Module.forward


def _wrap_method(call: Forward, instances: dict[int, str], forward: Forward) -> Forward:
    @functools.wraps(forward)
    def observed_method(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        # An instance of a subclass gets here through super(), and is not listed.
        path = None if is_dynamo_compiling() else instances.get(id(vars(module)))
        if path is None:
            return forward(module, *args, **kwargs)
        return call(path, forward.__get__(module), args, kwargs)

    return observed_method


def _wrap_bound(call: Forward, path: str, forward: Forward) -> Forward:
    @functools.wraps(forward)
    def observed_function(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return forward(*args, **kwargs)
        return call(path, forward, args, kwargs)

    return observed_function
