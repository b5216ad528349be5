"""Source that rebuilds an object without calling its class.

The arguments that it was built with are gone, and it may have been changed since. So
the script makes a blank instance, and gives it the members that the real one has.
"""

import dataclasses
import functools
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from fxwidgets.compat.registrations import members_of
from fxwidgets.eager.models import FunctionModule
from fxwidgets.faults.scripts.definitions import is_constant
from fxwidgets.faults.scripts.layout import (
    bracketed_compactly,
    call_source,
    tuple_source,
)
from fxwidgets.faults.scripts.tensors import tensor_source
from fxwidgets.values.nested import ATOMS, attributes_of, form_of, has_data

if TYPE_CHECKING:
    from fxwidgets.faults.scripts.standalone import StandaloneScript

MAX_WRITTEN_ITEMS = 1_000
PLAIN_TENSORS = (torch.Tensor, nn.Parameter)

ASSEMBLE = '''\
def assemble(target, /, **members):
    """An object, or a blank instance of a class, with these members."""
    if isinstance(target, type):
        target = target.__new__(target)
        if isinstance(target, torch.nn.Module):
            torch.nn.Module.__init__(target)
            target.training = False
    base = torch.nn.Module if isinstance(target, torch.nn.Module) else object
    for name, value in members.items():
        base.__setattr__(target, name, value)
    return target'''

RESTORED = """\
def restored(target, state):
    target.__setstate__(state)
    return target"""


def object_source(script: "StandaloneScript", value: Any) -> str | None:
    """An expression for anything but a module; ``None`` if it can only be pickled."""
    if isinstance(value, torch.Tensor):
        return _tensor(script, value)
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return _array(script, value)
    if type(value) in (tuple, list, dict, OrderedDict, defaultdict, deque):
        return _container(script, value) if len(value) <= MAX_WRITTEN_ITEMS else None
    return _callable(script, value) or _instance(script, value)


def assembled(
    script: "StandaloneScript", value: Any, members: Mapping[str, str]
) -> str:
    """The call of ``assemble`` that gives a blank like ``value`` these members."""
    script.helpers[ASSEMBLE] = None
    cls = nn.Module if isinstance(value, FunctionModule) else type(value)
    target = script.blank_of(value) or script.source(cls)
    return call_source("assemble", [target], members)


def reduced(script: "StandaloneScript", value: Any) -> str | None:
    """The calls with which pickle would rebuild it, if its class spells those out."""
    try:
        maker, arguments, *rest = value.__reduce__()
    except Exception:
        return None
    state, *items = rest or [None]
    is_callable = script.can_import(maker) and maker.__module__ != "copyreg"
    if not is_callable or any(items) or not is_constant(arguments):
        return None
    text = script.call(script.source(maker), *map(script.source, arguments), options={})
    if state is None:
        return text
    if not hasattr(value, "__setstate__"):
        return None
    script.helpers[RESTORED] = None
    return call_source("restored", [text, script.source(state)], {})


def member_sources(
    script: "StandaloneScript", members: Mapping[str, Any]
) -> dict[str, str]:
    return {str(name): script.named(v, str(name)) for name, v in members.items()}


def shared_parts(root: Any) -> set[int]:
    """The ``id``s of the mutable objects that ``root`` refers to more than once."""
    seen: dict[int, Any] = {}
    shared, pending = set[int](), [root]
    while pending:
        value = pending.pop()
        if type(value) in ATOMS:
            continue
        if id(value) in seen and not isinstance(value, tuple):
            shared.add(id(value))
            continue
        seen[id(value)] = value
        pending += _parts(value)
    return shared


def state_of(value: Any) -> dict[str, Any]:
    """The members that ``assemble`` must give it."""
    if not isinstance(value, nn.Module):
        return attributes_of(value)
    members = members_of(value)
    if isinstance(value, FunctionModule):
        members.pop("owner_attributes", None)
    if isinstance(
        value, nn.RNNBase
    ):  # It notices that they are stale, and renews them.
        members.pop("_flat_weights", None)
        members.pop("_flat_weight_refs", None)
    return members


def is_plain_object(value: Any) -> bool:
    """Whether all of its state is in its attributes."""
    cls: Any = type(value)
    return form_of(cls) == "object" and cls.__getstate__ is object.__getstate__


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from value.values()
    elif isinstance(value, tuple | list | deque):
        yield from value
    elif isinstance(value, MethodType):
        yield value.__self__
    elif isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, nn.Module) or is_plain_object(value):
        yield from state_of(value).values()


def _tensor(script: "StandaloneScript", tensor: torch.Tensor) -> str | None:
    if tensor.is_nested:
        return tensor_source(tensor, MAX_WRITTEN_ITEMS)
    if has_data(tensor) and (type(tensor) not in PLAIN_TENSORS or tensor.is_quantized):
        return None
    if has_data(tensor) and tensor.layout != torch.strided:
        if tensor.numel() > MAX_WRITTEN_ITEMS or tensor.is_mkldnn:
            return None
        dense = tensor_source(tensor.detach().to_dense(), MAX_WRITTEN_ITEMS)
        text = f"{dense}.to_sparse(layout={tensor.layout})"
    else:
        text = script.values.tensor(tensor, script.path)
    if isinstance(tensor, nn.Parameter):
        option = {} if tensor.requires_grad else {"requires_grad": "False"}
        return call_source("torch.nn.Parameter", [text], option)
    return text + ".requires_grad_()" * (tensor.requires_grad and tensor.is_leaf)


def _array(script: "StandaloneScript", array: Any) -> str | None:
    if array.dtype.kind not in "biufc":
        return None
    text = script.values.tensor(torch.from_numpy(np.array(array)), script.path)
    return f"{text}.numpy()" + "[()]" * isinstance(array, np.generic)


def _container(script: "StandaloneScript", value: Any) -> str:
    cls = type(value)
    if isinstance(value, dict):
        items = [
            f"{script.source(k)}: {script.named(v, str(k))}" for k, v in value.items()
        ]
        text = bracketed_compactly("{", items, "}")
    elif cls is tuple:
        text = tuple_source([*map(script.source, value)])
    else:
        text = bracketed_compactly("[", [*map(script.source, value)], "]")
    if cls in (tuple, list, dict):
        return text
    factory = [script.source(value.default_factory)] if cls is defaultdict else []
    options = {"maxlen": value.maxlen} if cls is deque else {}
    return script.call(script.source(cls), *factory, text, options=options)


def _callable(script: "StandaloneScript", value: Any) -> str | None:
    if isinstance(value, MethodType):
        owner, name = value.__self__, getattr(value, "__name__", "")
        if getattr(type(owner), name, None) is value.__func__:
            return f"{script.source(owner)}.{name}"
        script.imports.add("import types")
        parts = [*map(script.source, (value.__func__, owner))]
        return call_source("types.MethodType", parts, {})
    if type(value) in (staticmethod, classmethod):
        return f"{type(value).__name__}({script.source(value.__func__)})"
    if type(value) is property:
        return script.call("property", options={"fget": value.fget, "fset": value.fset})
    for module in (torch, nn.functional, operator):
        if vars(module).get(name := str(getattr(value, "__name__", ""))) is value:
            script.imports.add(f"import {module.__name__.partition('.')[0]}")
            return f"{module.__name__}.{name}"
    return None


def _instance(script: "StandaloneScript", value: Any) -> str | None:
    cls = type(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return call_source(
            script.source(cls), (), member_sources(script, value._asdict())
        )
    if isinstance(value, dict) and dataclasses.is_dataclass(cls):  # A ModelOutput.
        return call_source(script.source(cls), (), member_sources(script, value))
    if is_plain_object(value):
        return assembled(script, value, member_sources(script, state_of(value)))
    return reduced(script, value)
