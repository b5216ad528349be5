"""Copy-on-write for weights: keep a tensor's data only if something writes to it."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode

from fxwidgets.compat.capture import without_fake_mode
from fxwidgets.compat.tensors import (
    dense_parts,
    storage_key,
    version,
    written_arguments,
)
from fxwidgets.values.nested import has_data, tensors_in

MAX_SPARE_BYTES = 1 << 24

_Arguments = tuple[tuple[int, str], ...]
_Copy = tuple[Any, Any]  # A storage, and a copy of its contents.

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

    It sees the torch calls that Python makes on this thread. For code that it cannot
    see, such as a compiled kernel, ``save`` what will be written beforehand.

    Args:
        gradients: Watched as well, and saved when ``backward`` is called.
    """

    def __init__(
        self, tensors: Iterable[torch.Tensor], gradients: Iterable[torch.Tensor] = ()
    ) -> None:
        super().__init__()
        self._gradients = [*gradients]
        self._watched = {
            storage_key(part): part
            for tensor in (*tensors, *self._gradients)
            if has_data(tensor)
            for part in dense_parts(tensor)
        }
        self._watched.pop(None, None)
        self._saved: dict[int | None, _Copy] = {}
        self._spares: list[tuple[torch.Tensor, int, _Copy]] = []
        self._versions: list[list[int | None]] = []

    def __enter__(self) -> Self:
        self._versions.append([version(tensor) for tensor, *_ in self._spares])
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        versions = self._versions.pop()
        for (tensor, key, copy), old in zip(self._spares, versions, strict=True):
            if version(tensor) != old:
                self._saved[key] = copy

    @property
    def written(self) -> list[torch.Tensor]:
        """A watched tensor for each storage that may have been written to."""
        return [self._watched[key] for key in self._saved]

    def save(self, tensor: torch.Tensor) -> None:
        """Keep the data behind ``tensor``, if it is watched and not yet kept."""
        for part in dense_parts(tensor):
            key = storage_key(part)
            if key in self._watched and key not in self._saved:
                self._saved[key] = _copy(part)

    def keep_spares(self, tensors: Iterable[torch.Tensor]) -> None:
        """Copy the smallest tensors up front, for writes that this mode cannot see.

        TorchScript and other threads make those. Only the version counter shows them.
        """
        room = MAX_SPARE_BYTES
        dense = [tensor for tensor in tensors if storage_key(tensor) in self._watched]
        for tensor in sorted(dense, key=lambda t: t.untyped_storage().nbytes()):
            room -= tensor.untyped_storage().nbytes()
            if room >= 0 and (key := storage_key(tensor)):
                self._spares.append((tensor, key, _copy(tensor)))

    def undo(self) -> None:
        """Put the saved data back. It stays saved, so this can be done again."""
        for storage, old in self._saved.values():
            if storage.nbytes() != old.nbytes():
                storage.resize_(old.nbytes())
            storage.copy_(old)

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


def _copy(tensor: torch.Tensor) -> _Copy:
    storage = tensor.untyped_storage()
    with without_fake_mode():
        return storage, storage.clone()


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
