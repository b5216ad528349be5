"""Flattening, rebuilding and copying nested values.

Torch's pytrees treat an unregistered class as a leaf, and those are exactly the
classes that make exports fail. So this walks plain objects too.
"""

import copy
import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import Enum
from functools import lru_cache
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch

MAX_DEPTH = 100
MAX_LEAVES = 1_000_000

Form = Literal["leaf", "sequence", "mapping", "object", "repeat"]
_Fact = TypeVar("_Fact")
_Seen = dict[int, tuple[int, Any]]

ATOMS = frozenset({bool, int, float, str, type(None), torch.dtype, torch.device})
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_ARRAYS = (torch.Tensor, np.ndarray)
_BARE = (tuple, list, dict)


def _per_class(function: Callable[[type], _Fact]) -> Callable[[type], _Fact]:
    return lru_cache(maxsize=1024)(function)


class TooComplexError(ValueError):
    """A value is nested too deeply, or has too many parts, to be flattened."""


class Layout(NamedTuple):
    """The structure of a value without its leaves.

    ``children`` holds the items, then the ``attributes``. A ``repeat`` is an object
    that occurred earlier; its one key is its index in order of first occurrence.
    """

    form: Form
    type: Any = None
    keys: tuple[Hashable, ...] = ()
    attributes: tuple[str, ...] = ()
    children: tuple["Layout", ...] = ()


LEAF = Layout("leaf")


class FlatValue(NamedTuple):
    """A flattened value. Leaves are tensors, arrays and whatever has no parts."""

    layout: Layout
    leaves: list[Any]

    def named(self, name: str = "") -> Iterator[tuple[str, Any]]:
        """Each leaf with its key path, such as ``cache.layers[0].keys``."""
        return zip(leaf_names(self.layout, name), self.leaves, strict=True)


def flatten(value: Any) -> FlatValue:
    """The layout of ``value`` and its leaves in order. Cycles are fine."""
    leaves: list[Any] = []
    return FlatValue(_walk(value, leaves, {}, 0), leaves)


def objects_in(value: Any) -> list[Any]:
    """The mutable containers and the objects that ``value`` is made of."""
    seen: _Seen = {}
    _walk(value, [], seen, 0)
    return [found for _, found in seen.values()]


def arrays_by_name(value: Any, name: str, most: float = math.inf) -> dict[str, Any]:
    """The first tensors and arrays of ``flatten(value).named(name)``.

    This runs for every argument of every call, so it builds no layout.
    """
    found: dict[str, Any] = {}
    seen: set[int] = set()

    def search(parts: Iterable[tuple[Any, Any]], name: str, depth: int) -> None:
        for step, part in parts:
            if (cls := type(part)) in ATOMS:
                continue
            if len(found) >= most:
                return
            label = name if depth == 0 else _joined(name, step)
            if (form := form_of(cls)) == "leaf":
                if isinstance(part, _ARRAYS):
                    found[label] = part
            elif depth < MAX_DEPTH and (cls is tuple or id(part) not in seen):
                seen.add(id(part))
                search(_steps(part, form), label, depth + 1)

    search([(None, value)], name, 0)
    return found


def _steps(value: Any, form: Form) -> Iterable[tuple[Any, Any]]:
    if type(value) in _BARE:
        return value.items() if form == "mapping" else enumerate(value)
    state = attributes_of(value)
    if form == "object":
        return state.items()
    if form == "mapping":
        return {**value, **{k: v for k, v in state.items() if k not in value}}.items()
    keys = getattr(value, "_fields", None) or range(len(value))
    return [*zip(keys, value, strict=True), *state.items()]


def rebuild(layout: Layout, leaves: Iterable[Any]) -> Any:
    """A new value of this layout, around the given leaves."""
    return _build(layout, iter(leaves), [])


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """A new value with ``function`` applied to each leaf."""
    layout, leaves = flatten(value)
    return rebuild(layout, map(function, leaves))


def copied(value: Any) -> Any:
    """A copy that a call may mutate. A tensor that occurs twice becomes two."""
    return mapped(copy_leaf, value)


def copied_together(value: Any) -> Any:
    """A copy in which a tensor that occurs twice is still one."""
    layout, leaves = flatten(value)
    distinct = {id(leaf): leaf for leaf in leaves}
    copies = {key: copy_leaf(leaf) for key, leaf in distinct.items()}
    return rebuild(layout, (copies[id(leaf)] for leaf in leaves))


def copy_leaf(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.detach().clone().requires_grad_(leaf.is_leaf and leaf.requires_grad)
    if isinstance(leaf, torch.Generator):
        return leaf.clone_state()
    return copy.copy(leaf) if isinstance(leaf, np.ndarray | set | bytearray) else leaf


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in flatten(value).leaves if isinstance(leaf, torch.Tensor)]


def size_in_bytes(value: Any) -> int:
    """The memory that a copy of ``value`` would take. Fake tensors take none."""
    leaves = flatten(value).leaves
    tensors = [t for t in leaves if isinstance(t, torch.Tensor) and has_data(t)]
    arrays = sum(leaf.nbytes for leaf in leaves if isinstance(leaf, np.ndarray))
    return arrays + sum(t.numel() * t.element_size() for t in tensors)


def has_data(tensor: torch.Tensor) -> bool:
    """False for meta and fake tensors."""
    is_fake = type(tensor) not in _PLAIN and hasattr(tensor, "fake_mode")
    return not (is_fake or tensor.is_meta)


def is_dense(tensor: torch.Tensor) -> bool:
    """False for sparse, nested and quantised tensors, and for subclasses."""
    is_plain = type(tensor) in _PLAIN or not has_data(tensor)
    is_strided = tensor.layout == torch.strided and not tensor.is_nested
    return is_plain and is_strided and not tensor.is_quantized


@lru_cache(maxsize=512)
def leaf_names(layout: Layout, name: str = "") -> tuple[str, ...]:
    return tuple(_names(layout, name))


def _names(layout: Layout, name: str) -> Iterator[str]:
    if layout.form == "leaf":
        yield name
    elif layout.form != "repeat":
        keys = layout.keys or getattr(layout.type, "_fields", ())
        indices = range(len(layout.children) - len(layout.attributes))
        steps = [*(keys or indices), *layout.attributes]
        for step, child in zip(steps, layout.children, strict=True):
            yield from _names(child, _joined(name, step))


@lru_cache(maxsize=4096, typed=True)
def _joined(name: str, step: Hashable) -> str:
    if isinstance(step, str) and step.isidentifier():
        return f"{name}.{step}" if name else step
    return f"{name}[{step!r}]"


@_per_class
def form_of(cls: type) -> Form:
    """How instances of ``cls`` are flattened."""
    if issubclass(cls, tuple | list | deque):
        return "sequence"
    if issubclass(cls, dict):
        return "mapping"
    if issubclass(cls, torch.nn.Module | Enum):
        return "leaf"
    # Only an object whose whole state is in its attributes can be rebuilt.
    plain = cls.__new__ is object.__new__ and cls.__reduce__ is object.__reduce__
    has_state = cls.__dictoffset__ != 0 or slots_of(cls)
    return "object" if (plain and has_state) or cls is SimpleNamespace else "leaf"


def attributes_of(value: Any) -> dict[str, Any]:
    """What is in an object's ``__dict__`` and slots."""
    state: dict[str, Any] = getattr(value, "__dict__", {})
    if slots := slots_of(type(value)):
        return state | {s: getattr(value, s) for s in slots if hasattr(value, s)}
    return state


@_per_class
def slots_of(cls: type) -> tuple[str, ...]:
    bases = [base for base in cls.__mro__ if "__slots__" in vars(base)]
    members = [item for base in bases for item in vars(base).items()]
    return tuple(k for k, v in members if isinstance(v, MemberDescriptorType))


def _walk(value: Any, leaves: list[Any], seen: _Seen, depth: int) -> Layout:
    cls = type(value)
    form = form_of(cls)
    state = {} if form == "leaf" or cls in _BARE else attributes_of(value)
    # An object with no attributes may be a sentinel, known by its identity.
    if form == "leaf" or (form == "object" and not state):
        leaves.append(value)
        return LEAF
    if depth > MAX_DEPTH or len(leaves) > MAX_LEAVES:
        raise TooComplexError(
            f"A value has more than {MAX_DEPTH} levels or {MAX_LEAVES:,} parts. "
            "Pass large data as tensors."
        )
    if not isinstance(value, tuple):
        if id(value) in seen:
            return Layout("repeat", keys=(seen[id(value)][0],))
        seen[id(value)] = len(seen), value
    keys: tuple[Hashable, ...] = ()
    items: Sequence[Any] = value if form == "sequence" else ()
    if form == "mapping":
        keys, items = tuple(value.keys()), tuple(value.values())
        # A ModelOutput mirrors its items as attributes, and does so again when rebuilt.
        state = {k: v for k, v in state.items() if k not in keys}
    children = [_walk(v, leaves, seen, depth + 1) for v in (*items, *state.values())]
    return Layout(form, _maker(value), keys, tuple(state), tuple(children))


def _build(layout: Layout, leaves: Iterator[Any], built: list[Any]) -> Any:
    if layout.form == "leaf":
        return next(leaves)
    if layout.form == "repeat":
        return built[layout.keys[0]]  # type: ignore[call-overload]
    count = len(layout.children) - len(layout.attributes)
    cls = layout.type
    if isinstance(cls, type) and issubclass(cls, tuple):
        items = [_build(child, leaves, built) for child in layout.children[:count]]
        value = cls(*items) if hasattr(cls, "_make") else cls(items)
    else:
        value = _empty(cls)
        built.append(value)
        for index, child in enumerate(layout.children[:count]):
            if layout.form == "mapping":
                value[layout.keys[index]] = _build(child, leaves, built)
            else:
                value.append(_build(child, leaves, built))
    for name, child in zip(layout.attributes, layout.children[count:], strict=True):
        object.__setattr__(value, name, _build(child, leaves, built))
    return value


def _maker(value: Any) -> Any:
    """The class, paired with its arguments if an empty instance needs any."""
    if type(value) is defaultdict:
        return defaultdict, (value.default_factory,)
    if type(value) is deque:
        return deque, ((), value.maxlen)
    return type(value)


def _empty(maker: Any) -> Any:
    if isinstance(maker, tuple):
        cls, arguments = maker
        return cls(*arguments)
    return maker() if maker in _BARE else maker.__new__(maker)
