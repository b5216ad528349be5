"""A storage's bytes at one moment, and how a tensor lies in them."""

from typing import Any

import torch

from fxwidgets.compat.capture import without_fake_mode
from fxwidgets.compat.tensors import functions_unobserved


class StorageCopy:
    """A copy of a storage. It is on the CPU, so that it takes no device memory."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage = storage
        with without_fake_mode(), functions_unobserved():
            self._bytes = torch.UntypedStorage(storage.nbytes(), device="cpu")
            self._bytes.copy_(storage)

    def is_current(self) -> bool:
        """Whether the storage holds the same bytes now."""
        if self.storage.nbytes() != self._bytes.nbytes():
            return False
        with without_fake_mode(), functions_unobserved():
            return torch.equal(_words(self.storage).cpu(), _words(self._bytes))

    def restore(self) -> None:
        """Put the bytes back. An unchanged storage may be read-only, so is let be."""
        if not self.is_current():
            with without_fake_mode(), functions_unobserved():
                if self.storage.nbytes() != self._bytes.nbytes():
                    self.storage.resize_(self._bytes.nbytes())
                self.storage.copy_(self._bytes)


def _words(storage: torch.UntypedStorage) -> torch.Tensor:
    """The bytes as integers, of which the widest compare fastest."""
    dtype = torch.uint8 if storage.nbytes() % 8 else torch.int64
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)


def axis_order(tensor: torch.Tensor) -> list[int]:
    """Its axes as they lie in memory, the outermost first."""
    axes = range(tensor.dim())
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_contiguous():
        return [*axes]
    return sorted(axes, key=lambda axis: -tensor.stride()[axis])


def in_axis_order(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """The same values, with their axes in this order in memory.

    >>> in_axis_order(torch.ones(2, 3), [1, 0]).stride()
    (1, 2)
    """
    if axis_order(tensor) == order:
        return tensor
    back = sorted(range(len(order)), key=order.__getitem__)
    return tensor.permute(order).contiguous().permute(back)


def as_dense(leaf: Any) -> Any:
    """A clone of a tensor that has gaps or overlaps. Any other value is returned."""
    if not torch.is_tensor(leaf) or leaf.layout != torch.strided or leaf.is_nested:
        return leaf
    is_dense = leaf.permute(axis_order(leaf)).is_contiguous()
    return leaf if is_dense else leaf.clone()
