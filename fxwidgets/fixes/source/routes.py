"""Finding a function or class from the model, as an expression that a script has.

A script cannot import the code of a notebook or of a local class, and a library may
wrap a function in decorators. So it reaches each through ``model``, as the model does.
"""

import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

from fxwidgets.compat.modules import hook_sources
from fxwidgets.compat.registrations import members_of
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.eager.models import FunctionModule
from fxwidgets.faults.scripts.definitions import is_installed
from fxwidgets.fixes.candidates import DeclinedError
from fxwidgets.values.nested import attributes_of, form_of

MAX_OBJECTS = 200_000
MAX_ITEMS = 64

_Steps = Iterator[tuple[str, Any]]


def module_route(path: str) -> str:
    return f"model.get_submodule({path!r})" if path else "model"


def routes_to(
    model: nn.Module, path: str, is_wanted: Callable[[Any], bool]
) -> Iterator[tuple[str, Any]]:
    """Each such object with its expression, the nearest to ``path`` first."""
    modules = dict(model.named_modules())
    starts = [(module_route(p), modules[p]) for p in (path, *modules) if p in modules]
    if isinstance(model, FunctionModule):
        starts = [
            ("function", model.forward),
            *(s for s in starts if s[1] is not model),
        ]
    seen: dict[int, Any] = {}
    for queue in (deque(starts[:1]), deque(starts[1:])):
        while queue and len(seen) < MAX_OBJECTS:
            route, value = queue.popleft()
            if id(value) in seen:
                continue
            seen[id(value)] = value
            if is_wanted(value):
                yield _imported(value) or route, value
            queue.extend((step.format(route), part) for step, part in _steps(value))


def class_route(model: nn.Module, path: str, value: type) -> str:
    """An expression for a class, from the model if that leads to it."""
    found = next(routes_to(model, path, lambda each: each is value), None)
    if route := found[0] if found else _by_name(value):
        return route
    raise DeclinedError(f"A script has no way to reach `{value.__qualname__}`.")


def _imported(value: Any) -> str | None:
    """A library's own names are clearer than any route through the model."""
    return _by_name(value) if is_installed(value.__module__ or "") else None


def _by_name(value: Any) -> str | None:
    """An expression for a class or function by its module's name, if that finds it."""
    home, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    found: Any = sys.modules.get(home)
    for part in name.split("."):
        found = getattr(found, part, None) if part.isidentifier() else None
    return f"sys.modules[{home!r}].{name}" if found is value else None


def _steps(value: Any) -> _Steps:
    """What ``value`` leads to, each with a template that makes its expression."""
    kind = type(value)  # isinstance would make a lazy proxy import.
    if kind is FunctionType:
        yield from _from_function(value)
    elif issubclass(kind, type):
        yield from _from_class(value)
    elif kind in (tuple, list, dict):
        items = value.items() if kind is dict else enumerate(value)
        plain = ((k, v) for k, v in items if type(k) in (int, str))
        if len(value) <= MAX_ITEMS:
            yield from ((f"{{}}[{_escaped(key)}]", item) for key, item in plain)
    elif kind in (MethodType, property, partial):
        names = (n for n in ("__func__", "fget", "func") if hasattr(value, n))
        yield from ((f"{{}}.{name}", getattr(value, name)) for name in names)
    elif issubclass(kind, nn.Module):
        yield "type({})", kind
        yield from _attributes(members_of(value))
        yield from hook_sources(value)
    elif not issubclass(kind, ModuleType) and (
        callable(value) or form_of(kind) == "object"
    ):
        yield "type({})", kind
        with suppress(TypeError):
            yield from _attributes(attributes_of(value))


def _escaped(key: object) -> str:
    return repr(key).replace("{", "{{").replace("}", "}}")


def _attributes(values: dict[str, Any]) -> _Steps:
    for name, value in values.items():
        is_public = name.isidentifier() and not name.startswith("_forward_")
        if is_public and not isinstance(value, nn.Module):
            yield f"{{}}.{name}", value


def _from_class(cls: type) -> _Steps:
    if cls in (nn.Module, object):
        return
    for name, member in vars(cls).items():
        if type(member) in (staticmethod, classmethod):
            member = getattr(cls, name)
        if name.isidentifier() and (callable(member) or type(member) is property):
            yield f"{{}}.{name}", member
    for index, base in enumerate(cls.__bases__):
        yield f"{{}}.__bases__[{index}]", base


def _from_function(function: FunctionType) -> _Steps:
    if "__wrapped__" in vars(function):
        yield "{}.__wrapped__", vars(function)["__wrapped__"]
    is_followed = is_user_file(function.__code__.co_filename)
    names = [*_names_in(function.__code__)] if is_followed else []
    for name in names:
        if name in function.__globals__:
            route, value = f"{{}}.__globals__[{name!r}]", function.__globals__[name]
            yield route, value
            if inspect.ismodule(value):
                yield from _from_package(route, value, names, 3)
    for index, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):  # It is empty.
            yield f"{{}}.__closure__[{index}].cell_contents", cell.cell_contents


def _from_package(route: str, module: Any, names: list[str], depth: int) -> _Steps:
    members = object.__getattribute__(module, "__dict__")
    for name in filter(members.__contains__, names):
        yield f"{route}.{name}", members[name]
        if depth and inspect.ismodule(members[name]):
            yield from _from_package(f"{route}.{name}", members[name], names, depth - 1)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
