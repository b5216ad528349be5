"""Copy-on-write for weights: keep a tensor's data only if something may write to it."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fxwidgets.compat.tensors import (
    dense_parts,
    owns_memory,
    storage_key,
    written_arguments,
)
from fxwidgets.values.nested import has_data, tensors_in
from fxwidgets.values.storages import StorageCopy

MAX_SPARE_BYTES = 1 << 24

_Arguments = tuple[tuple[int, str], ...]

_IN_PLACE_OPERATORS = frozenset(
    f"__{name}__"
    for name in (
        *("setitem", "iadd", "isub", "imul", "idiv", "itruediv", "ifloordiv", "imod"),
        *("ipow", "iand", "ior", "ixor", "ilshift", "irshift"),
    )
)
_BACKWARD = frozenset({torch.Tensor.backward, torch.autograd.backward})
_WRITING_KEYWORDS = frozenset({"inplace", "max_norm", "out"})
# These update running statistics, though neither their names nor their schemas say so.
_SILENT_WRITERS = ("batch_norm", "instance_norm", "fused_moving_avg")


class WriteLog(TorchFunctionMode):
    """While it is entered, saves each watched tensor's data before the first write.

    It sees the torch calls that Python makes on this thread. Before code that writes
    in other ways, ``back_up`` the tensors: their writes are found by comparing.

    Args:
        gradients: Watched as well, and saved when ``backward`` is called.
        outer: A log of an earlier state of these tensors, which saves along with this.
    """

    def __init__(
        self,
        tensors: Iterable[torch.Tensor],
        gradients: Iterable[torch.Tensor] = (),
        outer: "WriteLog | None" = None,
    ) -> None:
        super().__init__()
        self._gradients, self._outer = [*gradients], outer
        self._watched = {
            key: part
            for tensor in (*tensors, *self._gradients)
            if has_data(tensor)
            for part in dense_parts(tensor)
            if (key := storage_key(part)) and owns_memory(part)
        }
        self._copies: dict[int, StorageCopy] = {}
        self._seen: set[int] = set()

    @property
    def saw_writes(self) -> bool:
        """Whether a call may have written, if only the values that were there."""
        return bool(self._seen)

    def changed(self) -> dict[int, torch.UntypedStorage]:
        """The storages that differ from their copies, by ``storage_key``."""
        return {key: c.storage for key, c in self._copies.items() if not c.is_current()}

    def written(self) -> set[int]:
        """The keys of the storages that were, or may have been, written to."""
        return self._seen | self.changed().keys()

    def save(self, tensor: torch.Tensor) -> None:
        """Keep the data behind ``tensor``, which is about to be written to."""
        if self._outer is not None:
            self._outer.save(tensor)
        for key in map(storage_key, dense_parts(tensor)):
            if key is not None and key in self._watched:
                self._keep(key)
                self._seen.add(key)

    def back_up(self) -> None:
        """Copy every watched tensor, for code that may write in any way."""
        for key in self._watched:
            self._keep(key)

    def keep_spares(self, tensors: Iterable[torch.Tensor]) -> None:
        """Back up the smallest tensors, which TorchScript or a thread may write to."""
        keys = {key for key in map(storage_key, tensors) if key in self._watched}
        sizes = [(self._watched[k].untyped_storage().nbytes(), k) for k in keys if k]
        room = MAX_SPARE_BYTES
        for size, key in sorted(sizes):
            if (room := room - size) >= 0:
                self._keep(key)

    def undo(self) -> None:
        """Put the kept data back. It stays kept, so this can be done again."""
        for copy in self._copies.values():
            copy.restore()

    def _keep(self, key: int) -> None:
        if key not in self._copies:
            copy = None if self._outer is None else self._outer._copies.get(key)
            if copy is None or not copy.is_current():
                copy = StorageCopy(self._watched[key].untyped_storage())
            self._copies[key] = copy

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if _written(func) or (kwargs and not _WRITING_KEYWORDS.isdisjoint(kwargs)):
            for tensor in write_targets(func, args, kwargs or {}):
                self.save(tensor)
        elif func in _BACKWARD:
            for tensor in self._gradients:
                self.save(tensor)
        return func(*args, **kwargs) if kwargs else func(*args)


def write_targets(
    func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[torch.Tensor]:
    """The tensors that this call of a torch function may write to."""
    written = _written(func)
    if kwargs.get("inplace"):
        written = ((0, "input"),)
    elif kwargs.get("max_norm") is not None:
        written = ((1, "weight"),)
    elif kwargs.get("training") is False:
        return
    if "out" in kwargs:
        yield from tensors_in(kwargs["out"])
    for position, name in written:
        target = args[position] if position < len(args) else kwargs.get(name)
        yield from tensors_in(target)


@lru_cache(maxsize=4096)
def _written(func: Callable[..., Any]) -> _Arguments:
    name = getattr(func, "__name__", "")
    if any(writer in name for writer in _SILENT_WRITERS):
        if getattr(func, "__module__", None) == "torch.nn.functional":
            return (1, "running_mean"), (2, "running_var")
        return (3, "running_mean"), (4, "running_var"), (5, "scale"), (6, "zero_point")
    if (declared := written_arguments(func)) is not None:
        return tuple(declared)
    in_place = name.endswith("_") and not name.endswith("__")
    # A tensor that is handed to NumPy can be written to without a torch call.
    if in_place or name in _IN_PLACE_OPERATORS or name in ("numpy", "__array__"):
        return (0, "input"), (0, "tensor")
    return ()
