"""Which of the user's objects a script can import, or write as a literal."""

import dataclasses
import inspect
import sys
import sysconfig
from functools import cache
from importlib import metadata
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

import torch

from fxwidgets.compat.fx_graphs import namespace_of
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.faults.scripts.literals import LITERALS, literal

MAX_DEPTH = 8

_OWN_PACKAGE = __name__.partition(".")[0]


def is_own(module_name: str) -> bool:
    """Whether it is a module of fxwidgets, which no script imports."""
    return module_name.partition(".")[0] == _OWN_PACKAGE


@cache
def is_installed(module_name: str) -> bool:
    """Whether a new process can import this module, whichever folder it starts in."""
    package = module_name.partition(".")[0]
    if package == "__main__" or is_own(package) or package not in sys.modules:
        return False
    module = sys.modules[package]
    file = getattr(module, "__file__", None)
    place = file or next(iter(getattr(module, "__path__", ())), None)
    if place is None:
        return package in sys.stdlib_module_names
    path = PurePath(place)
    if {"site-packages", "dist-packages"} & {*path.parts} or not is_user_file(place):
        return True
    # An editable install is outside those folders.
    folders = [sysconfig.get_path("purelib")]
    return any(True for _ in metadata.distributions(name=package, path=folders))


def home_of(value: Any) -> tuple[str, str] | None:
    """The module and the name under which a value can be imported in this process."""
    home, own = getattr(value, "__module__", ""), getattr(value, "__name__", "")
    if type(value).__module__.startswith("onnxscript") and hasattr(value, "version"):
        home, own = "onnxscript", f"opset{value.version}"
    if not (isinstance(home, str) and isinstance(own, str)) or home == "__main__":
        return None
    if not all(part.isidentifier() for part in (*home.split("."), own)):
        return None
    # The shortest path is the public one, and outlasts a library's reorganisation.
    parts = home.split(".")
    for module in (".".join(parts[: end + 1]) for end in range(len(parts))):
        if getattr(sys.modules.get(module), "__dict__", {}).get(own) is value:
            return module, own
    return None


def import_of(name: str, value: Any) -> str | None:
    """An import that binds ``name``, unless the value is a function of the user's."""
    if isinstance(value, ModuleType):
        if value.__name__.startswith("torch.ops"):
            return None  # An operator namespace is not an importable module.
        package, _, own = value.__name__.rpartition(".")
        if own == name:
            return f"from {package} import {own}" if package else f"import {own}"
        return f"import {value.__name__} as {name}"
    if (home := home_of(value)) is None:
        return None
    is_users = isinstance(value, FunctionType) and not is_installed(home[0])
    if is_users and is_user_file(inspect.unwrap(value).__code__.co_filename):
        return None
    return f"from {home[0]} import {home[1]}" + (f" as {name}" * (home[1] != name))


def module_in(import_line: str) -> str:
    return import_line.split()[1]


def constant_source(value: Any) -> str | None:
    if isinstance(value, ModuleType):
        return value.__name__ if value.__name__.startswith("torch.ops") else None
    if namespace_of(value):
        return literal(value)
    if isinstance(value, set | frozenset):
        inner = constant_source(list(value))
        return inner and f"set({inner})"
    return literal(value) if is_constant(value) else None


def is_constant(value: Any, depth: int = 0) -> bool:
    """Whether ``literal`` writes it exactly."""
    if type(value) in (tuple, list, dict, torch.Size) and depth < MAX_DEPTH:
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return all(is_constant(part, depth + 1) for part in parts)
    return type(value) in LITERALS or bool(namespace_of(value))


def constructor_arguments(value: Any) -> dict[str, Any] | None:
    """The keyword arguments that rebuild an object, if its class exposes them."""
    if isinstance(value, type):
        return None
    if hasattr(value, "to_diff_dict"):  # A transformers configuration.
        return dict(value.to_diff_dict())
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    return dict(value._asdict()) if hasattr(value, "_asdict") else None
