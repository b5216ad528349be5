"""The constructor call of a layer from ``torch.nn``, checked by making the call."""

import inspect
import warnings
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from fxwidgets.compat.registrations import members_of
from fxwidgets.faults.scripts.definitions import is_constant
from fxwidgets.values.inputs import signature_of

_EMPTY = inspect.Parameter.empty


def stock_arguments(module: nn.Module) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The arguments that build a layer like this one, and the members that it then has.

    Only torch's constructors are called. The user's may download or count things.
    """
    cls = type(module)
    if getattr(nn, cls.__name__, None) is not cls or any(
        True for _ in module.children()
    ):
        return None
    members, arguments = members_of(module), {}
    tensors = [v for v in members.values() if isinstance(v, torch.Tensor)]
    for parameter in _parameters(cls):
        value = members.get(parameter.name, parameter.default)
        if parameter.name == "bias" and not isinstance(value, bool):
            value = value is not None
        elif parameter.name == "dtype" and tensors:
            value = None if tensors[0].dtype == torch.float32 else tensors[0].dtype
        if value is _EMPTY or not is_constant(value):
            return None
        if not _is_default(value, parameter.default):
            arguments[parameter.name] = value
    try:
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            built = members_of(cls(**arguments))
    except Exception:
        return None
    # A member that has been deleted, as by pruning, would still be there.
    return (arguments, built) if built.keys() <= members.keys() else None


def _is_default(value: Any, default: Any) -> bool:
    """A convolution keeps ``stride=1`` as ``(1, 1)``."""
    is_repeated = type(value) is tuple and value and all(v == default for v in value)
    return bool(is_repeated or value == default)


@lru_cache(maxsize=256)
def _parameters(cls: type) -> list[inspect.Parameter]:
    """The parameters of the nearest ``__init__`` that is not ``*args, **kwargs``."""
    for base in cls.__mro__[: cls.__mro__.index(nn.Module)]:
        if "__init__" in vars(base):
            given = [*signature_of(vars(base)["__init__"]).parameters.values()][1:]
            stars = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
            named = [p for p in given if p.kind not in stars]
            if named or not given:
                # The recurrent layers pass their ``mode`` on themselves.
                return [p for p in named if base is not nn.RNNBase or p.name != "mode"]
    return []
