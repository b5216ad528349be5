"""A model's state at one moment, so that any run can be undone."""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import nn

from fxwidgets.compat.modules import own_tensors
from fxwidgets.compat.tensors import GRADIENT_HOOKS, dense_parts, rebind, storage_key
from fxwidgets.eager.models import outer_values
from fxwidgets.values.nested import ATOMS, form_of, has_data, slots_of
from fxwidgets.values.randomness import generator_state, set_generator_state
from fxwidgets.values.storages import StorageCopy
from fxwidgets.values.writes import WriteLog

# A module may point at a tokenizer or a whole trainer. State further away than this,
# or in a container larger than this, is not treated as the model's.
MAX_STATE_DEPTH = 6
MAX_STATE_ITEMS = 100_000
MAX_ARRAY_BYTES = 1 << 24

_CONTAINERS = (dict, list, set, deque, tuple)
_TABLES = (OrderedDict, dict, set)
_DELETED = object()

Changes = dict[Hashable, Callable[[], object]]
"""What was done to a model: for each place that differs, a call that does it again."""


class ModelState:
    """Parameters, buffers, attributes, hooks and modes of a module and all below it.

    Containers are copied shallowly at once. Tensor data is copied only when code that
    runs under ``tracking_writes`` is about to write to it; ``restore`` then also undoes
    the later writes of compiled code to those same tensors. ``protecting`` copies all.

    Args:
        writes: The log of an earlier state of the model, with the same tensor data.
        input_modules: Modules that the model is handed as arguments.
        outer: The log of an earlier state whose tensor data may differ.

    Attributes:
        has_data: Whether none of the tensors is a meta or a fake one.
    """

    def __init__(
        self,
        model: nn.Module,
        writes: WriteLog | None = None,
        input_modules: Iterable[nn.Module] = (),
        outer: WriteLog | None = None,
    ) -> None:
        self.has_data = True
        self._containers: list[tuple[Any, Any]] = []
        self._empty: list[Any] = []
        self._tensors: list[tuple[torch.Tensor, torch.Tensor, bool, Any]] = []
        self._attributes: list[tuple[Any, str, Any]] = []
        self._nested: list[torch.Tensor] = []
        self._seen: set[int] = set()
        self._modules: list[nn.Module] = []
        for root in (model, *input_modules):
            self._list_modules(root)
        for module in self._modules:  # Unregistered modules are appended as found.
            self._attributes.append((module, "__class__", type(module)))
            self._keep_container(vars(module), 0)
            if isinstance(module, torch.jit.ScriptModule):  # Its tables are in C++.
                for tensor in own_tensors(module):
                    self._keep(tensor, 1)
        for value in outer_values(self._modules):
            if isinstance(value, torch.Tensor):
                self._keep(value, 1)
        self.writes: WriteLog = writes or self._new_write_log(outer)

    @contextmanager
    def tracking_writes(self) -> Iterator[None]:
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

    def protecting(self) -> AbstractContextManager[None]:
        """Run code that may write in any way, and undo what it does."""
        self.writes.back_up()
        return self.restoring()

    def changes(self) -> Changes:
        """How the model differs now from this state.

        A place is a module's attribute, another container as a whole, a tensor's
        ``id``, or a ``storage_key``. It is the same place in any state of the model.
        """
        found: Changes = {}
        namespaces = {id(vars(module)) for module in self._modules}
        filled = [(container, None) for container in self._empty if container]
        for container, old in filled + [p for p in self._containers if not _same(*p)]:
            if id(container) not in namespaces:
                found[id(container)] = partial(_refill, container, _contents(container))
                continue
            for name in container.keys() | old.keys():
                if (new := container.get(name, _DELETED)) is not old.get(
                    name, _DELETED
                ):
                    found[id(container), name] = partial(_set, container, name, new)
        for owner, name, value in self._attributes:
            new = getattr(owner, name, value)
            if new is not value:
                found[id(owner), name] = partial(object.__setattr__, owner, name, new)
        for tensor, data, *_ in self._tensors:
            if _view(tensor) != _view(data):
                found[id(tensor)] = partial(rebind, tensor, tensor.data)
        for key, storage in self.writes.changed().items():
            found[key] = StorageCopy(storage).restore
        return found

    def restore(self) -> None:
        self.writes.undo()  # First, since a view needs its storage at its old size.
        for container in filter(None, self._empty):
            container.clear()
        for container, old in self._containers:
            if not _same(container, old):
                _refill(container, old)
        for owner, name, value in self._attributes:
            if getattr(owner, name, _DELETED) is not value:
                object.__setattr__(owner, name, value)
        for tensor, data, *_ in self._tensors:
            # A quantised tensor's scale is outside its storage.
            if tensor.is_quantized or _view(tensor) != _view(data):
                rebind(tensor, data)
        for tensor, _, requires_grad, grad in self._tensors:
            if tensor.requires_grad != requires_grad:
                tensor.detach_().requires_grad_(requires_grad)
            if tensor.is_leaf and tensor.grad is not grad:
                tensor.grad = grad

    def _new_write_log(self, outer: WriteLog | None) -> WriteLog:
        scripted = [m for m in self._modules if isinstance(m, torch.jit.ScriptModule)]
        unseen = [buffer for module in scripted for buffer in module.buffers()]
        grads = [grad for *_, grad in self._tensors if grad is not None]
        tensors = [data for _, data, *_ in self._tensors]
        writes = WriteLog([*tensors, *self._nested], grads, outer)
        for buffer in unseen:  # No mode sees the calls that TorchScript makes.
            writes.save(buffer)
        plain = [t for t, *_ in self._tensors if type(t) is torch.Tensor]
        is_grad = {*map(id, grads)}
        writes.keep_spares(t for t in plain if id(t) not in is_grad)
        return writes

    def _list_modules(self, root: nn.Module) -> None:
        for module in root.modules():
            if id(module) not in self._seen:
                self._seen.update((id(module), id(vars(module))))
                self._modules.append(module)

    def _keep(self, value: Any, depth: int) -> None:
        if depth > MAX_STATE_DEPTH or id(value) in self._seen:
            return
        if isinstance(value, nn.Module):
            self._list_modules(value)
            return
        self._seen.add(id(value))
        if isinstance(value, _CONTAINERS):
            self._keep_container(value, depth)
        elif isinstance(value, torch.Tensor):
            self._keep_tensor(value, depth)
        elif isinstance(value, np.ndarray):
            if value.nbytes <= MAX_ARRAY_BYTES and value.flags.writeable:
                self._containers.append((value, value.copy()))
        elif (state := generator_state(value)) is not None:
            self._containers.append((value, state))
        elif form_of(type(value)) == "object":
            self._keep(getattr(value, "__dict__", ()), depth + 1)
            for name in slots_of(type(value)):
                if hasattr(value, name):
                    self._attributes.append((value, name, getattr(value, name)))
                    self._keep(getattr(value, name), depth + 1)

    def _keep_tensor(self, tensor: torch.Tensor, depth: int) -> None:
        if not has_data(tensor):
            self.has_data = False
            self._attributes.append((tensor, "requires_grad", tensor.requires_grad))
        elif nn.parameter.is_lazy(tensor):
            return
        elif tensor.is_nested:
            self._nested.append(tensor)
        else:
            grad = tensor.grad if tensor.is_leaf else None
            self._tensors.append((tensor, tensor.data, tensor.requires_grad, grad))
            hooks = getattr(tensor, GRADIENT_HOOKS)
            self._attributes.append((tensor, GRADIENT_HOOKS, hooks))
            if hooks is not None:
                self._keep_container(hooks, depth)
            if grad is not None:  # ``model.half()`` rebinds the gradients' data too.
                self._keep(grad, depth)
            # A subclass keeps its inner tensors here, and a quantiser its scales.
            if attributes := vars(tensor):
                self._keep(attributes, depth + 1)
            else:
                self._empty.append(attributes)

    def _keep_container(self, container: Any, depth: int) -> None:
        if len(container) > MAX_STATE_ITEMS:
            return
        if not isinstance(container, tuple):
            self._containers.append((container, _contents(container)))
        for item in container.values() if isinstance(container, dict) else container:
            cls = type(item)
            if cls in ATOMS:
                continue
            # Each module has a dozen empty hook tables, so these get a short cut.
            if cls in _TABLES and not item:
                self._empty.append(item)
            elif id(item) not in self._seen:
                self._keep(item, depth + 1)


def _view(tensor: torch.Tensor) -> tuple[object, ...]:
    """A tensor's storage and geometry, which ``t_()`` changes without a write."""
    if tensor.layout != torch.strided:
        return *map(storage_key, dense_parts(tensor)), tensor.shape
    geometry = tensor.shape, tensor.stride(), tensor.storage_offset()
    return storage_key(tensor), tensor.dtype, *geometry


def _contents(container: Any) -> Any:
    if isinstance(container, dict):
        return dict(container)
    if isinstance(container, np.ndarray):
        return container.copy()
    is_generator = not isinstance(container, _CONTAINERS)
    return generator_state(container) if is_generator else [*container]


def _set(namespace: dict[str, Any], name: str, value: object) -> None:
    if value is _DELETED:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _same(container: Any, old: Any) -> bool:
    if isinstance(container, dict):
        same_values = all(map(is_, container.values(), old.values()))
        return same_values and [*container] == [*old]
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
