"""Source that rebuilds a module, or any other object, without calling its class.

The arguments that it was built with are gone, and it may have been changed since. So
the script makes a blank instance, and gives it the members that the real one has.
"""

import collections
import functools
from collections.abc import Iterator
from types import MethodType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from fxwidgets.compat.registrations import members_of
from fxwidgets.eager.models import FunctionModule
from fxwidgets.values.nested import ATOMS, attributes_of, form_of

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
    return form_of(type(value)) == "object" and not isinstance(value, torch.Tensor)


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from value.values()
    elif isinstance(value, tuple | list | collections.deque):
        yield from value
    elif isinstance(value, MethodType):
        yield value.__self__
    elif isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, nn.Module | SimpleNamespace) or is_plain_object(value):
        yield from state_of(value).values()
