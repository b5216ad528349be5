"""Source that turns what the user passed into the module that was exported."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from fxwidgets.compat.modules import children, uncompiled, uncompiled_source
from fxwidgets.eager.models import FunctionModule
from fxwidgets.faults.scripts.layout import bracketed_compactly
from fxwidgets.values.inputs import InputSet, positional_names, signature_of

_STARS: dict[Any, str] = {
    inspect.Parameter.VAR_POSITIONAL: "*",
    inspect.Parameter.VAR_KEYWORD: "**",
}


@dataclass(frozen=True)
class Conversion:
    """What ``as_module`` did to the user's model, as source.

    It is text, so that it reaches a child process where the model as given could not.

    Attributes:
        unwrap: An expression that reads the module or function from ``model``.
        members: For a function, an expression that reads each module from ``function``.
    """

    unwrap: str = "model"
    members: tuple[tuple[str, str], ...] = ()


def conversion_of(given: Any, module: nn.Module) -> Conversion:
    """How ``module`` was made of ``given``."""
    if isinstance(given, torch.export.ExportedProgram):
        return Conversion("model.module()")
    plain = uncompiled(given)
    unwrap = "model" if plain is given else uncompiled_source(given, "model")
    if module is plain or owner_of(module):
        return Conversion(unwrap)
    if not isinstance(module, FunctionModule):  # Its own bound ``forward``.
        return Conversion(f"{unwrap}.__self__")
    names = (name for name, _ in children(module))
    return Conversion(unwrap, tuple((name, _member(plain, name)) for name in names))


def _member(function: Any, name: str) -> str:
    if not inspect.isfunction(function):
        holder = "function.__self__" if inspect.ismethod(function) else "function"
        return f"getattr({holder}, {name!r})"
    scope = "nonlocals" if name in function.__code__.co_freevars else "globals"
    return f"inspect.getclosurevars(function).{scope}[{name!r}]"


def owner_of(module: nn.Module) -> nn.Module | None:
    """The module whose method ``module`` wraps, if it wraps one."""
    owner = getattr(module.forward, "__self__", None)
    is_method = isinstance(module, FunctionModule) and isinstance(owner, nn.Module)
    return owner if is_method else None


def forwarding(module: nn.Module, example: InputSet, callee: str) -> str:
    """A ``forward`` that passes the example's arguments on, by ``module``'s names."""
    signature = signature_of(module.forward)
    given = signature.bind(*example.args, **example.kwargs).arguments
    by_position = positional_names(signature, len(example.args))
    parameters = [_STARS.get(signature.parameters[n].kind, "") + n for n in given]
    passed = [
        name if name in by_position or name[0] == "*" else f"{name}={name}"
        for name in parameters
    ]
    body = bracketed_compactly(f"return {callee}(", passed, ")").replace("\n", "\n    ")
    return bracketed_compactly("def forward(", parameters, "):") + f"\n    {body}"
