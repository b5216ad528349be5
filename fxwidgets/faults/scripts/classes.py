"""Writing a class from its members.

A class from a notebook's cell or from ``type()`` has no source that ``inspect`` can
find, but each of its methods has.
"""

import dataclasses
import enum
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from fxwidgets.compat.pytrees import IMPORT_PYTREE
from fxwidgets.compat.registrations import is_pytree_constant, pytree_functions
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.faults.scripts.definitions import is_installed
from fxwidgets.faults.scripts.functions import copied_function, undecorated
from fxwidgets.faults.scripts.layout import call_source, indented, is_name
from fxwidgets.faults.scripts.writer import Script

# Python or a base class makes these again for each class.
_GENERATED = (
    *("_abc_impl", "_backward_cls", "_is_protocol", "_compiled_autograd_key"),
    *("__abstractmethods__", "__annotations__", "__annotations_cache__", "__doc__"),
    *("__annotate_func__", "__dataclass_fields__", "__dataclass_params__", "__dict__"),
    *("__firstlineno__", "__hash__", "__match_args__", "__module__", "__orig_bases__"),
    *("__parameters__", "__slotnames__", "__slots__", "__static_attributes__"),
    "__weakref__",
)
_SLOTS = (types.MemberDescriptorType, types.GetSetDescriptorType)


def class_source(script: Script, cls: type, name: str) -> str:
    """The ``class`` statement."""
    bases = [script.source(b) for b in cls.__bases__ if b is not object]
    opening, fields, methods_only = "", [], False
    if issubclass(cls, enum.Enum):
        choices = cls.__members__.items()
        fields = [f"{k} = {script.source(v.value)}" for k, v in choices if is_name(k)]
        methods_only = True
    elif "_fields" in vars(cls) and issubclass(cls, tuple):
        script.imports.add("import typing")
        bases, methods_only = ["typing.NamedTuple"], True
        defaults = vars(cls)["_field_defaults"]
        fields = [
            f"{k}: object"
            + (f" = {script.source(defaults[k])}" if k in defaults else "")
            for k in vars(cls)["_fields"]
        ]
    elif "__dataclass_fields__" in vars(cls):
        script.imports.add("import dataclasses")
        opening, fields = _dataclass(script, cls)
    members = _members(script, cls, methods_only=methods_only)
    body = "\n\n".join(filter(None, ["\n".join(fields), *members])) or "pass"
    parents = f"({', '.join(bases)})" if bases else ""
    return f"{opening}class {name}{parents}:\n{indented(body)}"


def registration(script: Script, cls: type, name: str) -> str | None:
    """The statement that makes it a pytree, if the user has made it one."""
    functions = pytree_functions(cls)
    if functions is None or any(map(_registers_subclasses, cls.__mro__[1:])):
        return None
    if is_pytree_constant(cls):
        script.imports.add(IMPORT_PYTREE)
        return f"pytree.register_constant({name})"
    flatten = undecorated(functions["flatten_fn"])
    is_torchs = flatten is not None and flatten.__module__.startswith("torch.")
    if is_torchs and dataclasses.is_dataclass(cls):
        return f"torch.export.register_dataclass({name})"
    script.imports.add(IMPORT_PYTREE)
    return script.call("pytree.register_pytree_node", name, options=functions)


def replaced_methods(script: Script, cls: type) -> Iterator[str]:
    """Statements that put the user's functions on a library's class again."""
    for key, member in [*vars(cls).items()]:
        if (
            isinstance(member, types.FunctionType)
            and is_name(key)
            and _is_users(member)
        ):
            yield f"{script.source(cls)}.{key} = {script.source(member)}"


def _is_users(function: Any) -> bool:
    home = function.__globals__.get("__name__", "")
    is_typed = is_user_file(function.__code__.co_filename)
    return is_typed and home in sys.modules and not is_installed(home)


def _registers_subclasses(base: type) -> bool:
    return base.__name__ == "ModelOutput" and is_installed(base.__module__)


def _dataclass(script: Script, cls: Any) -> tuple[str, list[str]]:
    """The decorator's line, and the fields."""
    params, fields = cls.__dataclass_params__, []
    for field in _own_fields(cls).values():
        given = {"default": field.default, "default_factory": field.default_factory}
        options = {k: v for k, v in given.items() if v is not dataclasses.MISSING}
        options |= {} if field.init else {"init": False}
        options |= {"kw_only": True} if field.kw_only else {}
        default = ""
        if options.keys() == {"default"}:
            default = f" = {script.source(field.default)}"
        elif options:
            default = f" = {script.call('dataclasses.field', options=options)}"
        fields.append(f"{field.name}: object{default}")
    usual = {"init": True, "eq": True, "frozen": False, "unsafe_hash": False}
    flags = {k: repr(not v) for k, v in usual.items() if getattr(params, k) != v}
    decorator = call_source("dataclasses.dataclass", (), flags).removesuffix("()")
    return f"@{decorator}\n", fields


def _own_fields(cls: type) -> Mapping[str, dataclasses.Field[Any]]:
    if "__dataclass_fields__" not in vars(cls):
        return {}
    inherited = [
        field
        for base in cls.__bases__
        for field in getattr(base, "__dataclass_fields__", {}).values()
    ]
    return {f.name: f for f in dataclasses.fields(cls) if f not in inherited}


def _members(script: Script, cls: type, *, methods_only: bool) -> Iterator[str]:
    fields = _own_fields(cls)
    is_generated = methods_only or "__dataclass_fields__" in vars(cls)
    for key, member in [*vars(cls).items()]:
        if key in _GENERATED or key in fields or isinstance(member, _SLOTS):
            continue
        function = undecorated(member)
        is_written = function and is_user_file(function.__code__.co_filename)
        is_skipped = methods_only or (is_generated and function)
        if is_name(key) and (is_written or not is_skipped):
            yield _member(script, key, member)


def _member(script: Script, key: str, member: Any) -> str:
    if isinstance(member, property) and member.fset:
        # Its two functions have one name, so they are defined under others.
        parts = {"fget": member.fget, "fset": member.fset}
        return f"{key} = {script.call('property', options=parts)}"
    if key in ("__new__", "__init_subclass__", "__class_getitem__"):
        member = getattr(member, "__func__", member)  # Python wraps these itself.
    source = copied_function(script, member, key, is_method=True)
    return source or f"{key} = {script.source(member)}"
