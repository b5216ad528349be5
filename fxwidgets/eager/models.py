"""Turning a module, function, method or exported program into an ``nn.Module``."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from fxwidgets.compat.modules import (
    adopt,
    has_forward,
    own_tensors,
    share_members,
    uncompiled,
)
from fxwidgets.values.inputs import signature_of, with_signature

MAX_MODULES = 100_000


class FunctionModule(nn.Module):
    """A module with any function as its ``forward``.

    With an ``owner`` it shares that module's members, so their paths stay the same.
    """

    def __init__(
        self, function: Callable[..., Any], owner: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.training = False
        self.forward = function
        if owner is not None:
            share_members(self, owner)
            self.training = owner.training
            # So that the owner's Python state counts as this module's.
            self.owner_attributes = vars(owner)


def as_module(model: object) -> nn.Module:
    """``model`` itself, or a module that wraps it.

    Raises:
        TypeError: If it is not a model.
        ValueError: If running it would change it permanently, or it is too large.
    """
    if isinstance(model, torch.export.ExportedProgram):
        return model.module()
    _refuse_non_models(model)
    model = uncompiled(model)
    module = model if isinstance(model, nn.Module) else _wrap(model)
    if not has_forward(module):
        raise TypeError(
            f"{type(module).__name__} has no forward method, so there is nothing to "
            "export. Pass one of its submodules, or a method such as model.encode."
        )
    for count, (path, part) in enumerate(module.named_modules()):
        if count >= MAX_MODULES:
            raise ValueError(
                f"The model has more than {MAX_MODULES:,} submodules, which is the "
                "limit. Explore a part of it, or build it with fewer layers."
            )
        is_lazy_class = issubclass(type(part), LazyModuleMixin)
        if is_lazy_class and any(map(is_lazy, own_tensors(part))):
            raise ValueError(
                f"{path or 'The model'} is a {type(part).__name__} that has never run, "
                "and its first call would change it. Call the model once first."
            )
    return module


def name_of(module: nn.Module) -> str:
    """The name of its class, or of the function that a ``FunctionModule`` wraps."""
    if isinstance(module, torch.jit.ScriptModule):
        return str(getattr(module, "original_name", type(module).__name__))
    if not isinstance(module, FunctionModule):
        return type(module).__name__
    owner = getattr(module.forward, "__self__", None)
    name = getattr(module.forward, "__name__", "function")
    return name if owner is None else f"{type(owner).__name__}.{name}"


def outer_values(modules: Iterable[nn.Module]) -> Iterator[Any]:
    """The globals and closure variables that the modules' ``forward`` methods name."""
    owners = (m for m in modules if not isinstance(m, torch.jit.ScriptModule))
    forwards = (vars(m).get("forward", type(m).forward) for m in owners)
    for wrapper in {*filter(inspect.isfunction, forwards)}:
        if not inspect.isfunction(function := inspect.unwrap(wrapper)):
            continue
        yield from map(function.__globals__.get, function.__code__.co_names)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is not bound yet.
                yield cell.cell_contents


def is_training(module: nn.Module) -> bool:
    """Its own mode. A frozen TorchScript module has none."""
    return getattr(module, "training", False)


def _refuse_non_models(model: object) -> None:
    if isinstance(model, torch.ScriptMethod):
        raise TypeError(
            f"model is the method {model.name} of a TorchScript module, which no "
            "exporter takes. Pass the module, or the method of the unscripted module."
        )
    if isinstance(model, type):
        raise TypeError(
            f"model is the class {model.__name__}, not an instance of it. "
            f"Pass {model.__name__}(...)."
        )
    if isinstance(model, str):
        raise TypeError(
            f"model is the string {model!r}. Load the model first, for instance with "
            "AutoModel.from_pretrained(name) or torch.export.load(path), and pass that."
        )
    if not callable(model):
        raise TypeError(
            f"model is a {type(model).__name__}, which cannot be called. Pass an "
            "nn.Module, a function or an ExportedProgram, and then its inputs."
        )


def _wrap(function: Callable[..., Any]) -> nn.Module:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, nn.Module) and inspect.ismethod(function):
        return owner if function == owner.forward else FunctionModule(function, owner)
    forward = function if inspect.isfunction(function) else _as_function(function)
    wrapper = FunctionModule(forward)
    for name, value in _reachable(function).items():
        if isinstance(value, nn.Module):
            adopt(wrapper, name, value)
    return wrapper


def _as_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function`` as a Python function, since torch reads a forward's code."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    is_script = isinstance(function, torch.jit.ScriptFunction)
    name = getattr(function, "name" if is_script else "__name__", None)
    forward.__name__ = name or type(function).__name__
    return with_signature(forward, signature_of(function))


def _reachable(function: Callable[..., Any]) -> dict[str, Any]:
    """The variables through which a callable may reach modules."""
    if inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        return {**variables.globals, **variables.nonlocals}
    if isinstance(wrapped := getattr(function, "func", None), nn.Module):
        return {"func": wrapped}
    return dict(getattr(getattr(function, "__self__", function), "__dict__", {}))
