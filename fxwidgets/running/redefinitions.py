"""Noticing that a run uses classes or functions that have since been defined again."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

from torch import nn

from fxwidgets.checking.options import Options
from fxwidgets.eager.models import FunctionModule


def redefinition_notes(model: nn.Module, options: Options) -> list[str]:
    """A sentence that names the outdated definitions, if there are any."""
    used: list[Any] = [*_definitions(model), options.exporter]
    used += [*options.passes, *options.patches]
    distinct = {id(each): each for each in used}.values()
    names = sorted({f"`{d.__qualname__}`" for d in distinct if _is_redefined(d)})
    if not names:
        return []
    return [
        f"This run used the old {' and '.join(names)}, from before "
        f"{'it was' if len(names) == 1 else 'they were'} redefined. To check the new "
        "code, build the model again."
    ]


def _definitions(model: nn.Module) -> Iterator[object]:
    for module in model.modules():
        yield from type(module).__mro__
        if isinstance(module, FunctionModule):
            yield getattr(module.forward, "__func__", module.forward)


def _is_redefined(definition: Any) -> bool:
    """Whether its name now means another definition, which does not build on it."""
    if not (inspect.isclass(definition) or inspect.isfunction(definition)):
        return False
    current: Any = sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        current = getattr(current, "__dict__", {}).get(name)
    if inspect.isclass(definition):
        is_new = inspect.isclass(current) and _are_unrelated(definition, current)
    else:
        is_new = inspect.isfunction(current) and _code(current) != _code(definition)
    return is_new and _full_name(current) == _full_name(definition)


def _are_unrelated(one: type, other: type) -> bool:
    """A decorator or a wrapper may make a subclass of the same name."""
    return one not in other.__mro__ and other not in one.__mro__


def _code(function: Any) -> object:
    return getattr(inspect.unwrap(function), "__code__", None)


def _full_name(definition: Any) -> tuple[str, str]:
    return definition.__module__, definition.__qualname__
