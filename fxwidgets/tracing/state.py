"""A model's state at one moment, so that any run can be undone."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import nn

from fxwidgets.compat.tensors import storage_key
from fxwidgets.values.nested import ATOMS, form_of, has_data
from fxwidgets.values.randomness import generator_state, set_generator_state
from fxwidgets.values.writes import WriteLog

# A module may point at a tokenizer or a whole trainer. State further away than this,
# or in a container larger than this, is not taken for the model's own.
MAX_STATE_DEPTH = 6
MAX_STATE_ITEMS = 100_000
MAX_ARRAY_BYTES = 1 << 24

_CONTAINERS = (dict, list, set, deque, tuple)
_TABLES = (OrderedDict, dict, set)


class ModelState:
    """Parameters, buffers, attributes, hooks and modes of a module and all below it.

    Containers are copied shallowly at once. Tensor data is copied only when code that
    runs under ``watching`` is about to write to it; ``restore`` then also undoes the
    later writes of compiled code to those same tensors.

    Args:
        writes: Those of an earlier state of the model, which has the same data.

    Attributes:
        has_data: Whether none of the tensors is a meta or a fake one.
    """

    def __init__(self, model: nn.Module, writes: WriteLog | None = None) -> None:
        self.has_data = True
        self._containers: list[tuple[Any, Any]] = []
        self._empty: list[Any] = []
        self._tensors: list[tuple[torch.Tensor, torch.Tensor, bool, Any]] = []
        self._seen: set[int] = set()
        modules = list(model.modules())
        for module in modules:
            self._seen.add(id(vars(module)))
            self._keep_container(vars(module), 0)
        scripted = [m for m in modules if isinstance(m, torch.jit.ScriptModule)]
        unseen = [buffer for module in scripted for buffer in module.buffers()]
        watched = (data for _, data, *_ in self._tensors)
        self.writes: WriteLog = writes or WriteLog([*watched, *unseen])
        for buffer in unseen:  # No mode sees the calls that TorchScript makes.
            self.writes.save(buffer)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Run eager code, and leave the model as it was."""
        with self.restoring(), self.writes:
            yield

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """Run code that writes only where eager code did, and undo what it does."""
        try:
            yield
        finally:
            self.restore()

    def python_state_changed(self) -> bool:
        """Whether an attribute or a container differs now from what it was."""
        return any(self._empty) or not all(_same(*pair) for pair in self._containers)

    def restore(self) -> None:
        for container in filter(None, self._empty):
            container.clear()
        for container, old in self._containers:
            if not _same(container, old):
                _refill(container, old)
        for tensor, data, requires_grad, grad in self._tensors:
            if _view(tensor) != _view(data):
                tensor.data = data
            if tensor.requires_grad != requires_grad:
                tensor.detach_().requires_grad_(requires_grad)
            if tensor.is_leaf and tensor.grad is not grad:
                tensor.grad = grad
        self.writes.undo()

    def _keep(self, value: Any, depth: int) -> None:
        if depth > MAX_STATE_DEPTH or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, _CONTAINERS):
            self._keep_container(value, depth)
        elif isinstance(value, torch.Tensor):
            if not has_data(value):
                self.has_data = False
            elif not nn.parameter.is_lazy(value) and not value.is_nested:
                grad = value.grad if value.is_leaf else None
                self._tensors.append((value, value.data, value.requires_grad, grad))
        elif isinstance(value, np.ndarray):
            if value.nbytes <= MAX_ARRAY_BYTES and value.flags.writeable:
                self._containers.append((value, value.copy()))
        elif (state := generator_state(value)) is not None:
            self._containers.append((value, state))
        elif form_of(type(value)) == "object" and hasattr(value, "__dict__"):
            self._keep(vars(value), depth + 1)

    def _keep_container(self, container: Any, depth: int) -> None:
        if len(container) > MAX_STATE_ITEMS:
            return
        is_dict = isinstance(container, dict)
        if not isinstance(container, tuple):
            self._containers.append(
                (container, dict(container) if is_dict else [*container])
            )
        for item in container.values() if is_dict else container:
            cls = type(item)
            if cls in ATOMS:
                continue
            # Each module has a dozen empty hook tables, so these get a short cut.
            if cls in _TABLES and not item:
                self._empty.append(item)
            elif not isinstance(item, nn.Module):
                self._keep(item, depth + 1)


def _view(tensor: torch.Tensor) -> tuple[object, ...]:
    """Which memory a tensor shows, and how: ``t_()`` changes this without a write."""
    if tensor.layout != torch.strided:
        return storage_key(tensor), tensor.shape
    return storage_key(tensor), tensor.shape, tensor.stride(), tensor.storage_offset()


def _same(container: Any, old: Any) -> bool:
    if isinstance(container, dict):
        same_values = all(map(is_, container.values(), old.values()))
        return same_values and container.keys() == old.keys()
    if isinstance(container, np.ndarray):
        return bool(container.tobytes() == old.tobytes())
    if not isinstance(container, list | set | deque):
        return repr(generator_state(container)) == repr(old)
    return len(container) == len(old) and all(map(is_, container, old))


def _refill(container: Any, old: Any) -> None:
    if isinstance(container, np.ndarray):
        container[...] = old
    elif not isinstance(container, dict | list | set | deque):
        set_generator_state(container, old)
    elif isinstance(container, dict):
        # Key by key, so that the model is never without its attributes, and because
        # some subclasses refuse update().
        for key in container.keys() - old.keys():
            del container[key]
        for key, value in old.items():
            container[key] = value
        if list(container) != list(old):
            container.clear()
            container.update(old)
    else:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(old)
