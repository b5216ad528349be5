"""Letting a pass write to weights that its graph shares with the user's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from fxwidgets.compat.tensors import storage_key
from fxwidgets.values.writes import WriteLog


@contextmanager
def copying_on_write(module: nn.Module) -> Iterator[list[nn.Module]]:
    """What the block writes to ``module``'s tensors ends up in memory of their own.

    The tensors must be ``module``'s own objects. Any module that the block builds
    from them joins the yielded list, to keep its view of the writes too.
    """
    holders = [module]
    writes = WriteLog(weights_of(module))
    try:
        with writes:
            yield holders
        if written := {storage_key(tensor) for tensor in writes.written}:
            for tensor in (t for holder in holders for t in weights_of(holder)):
                if storage_key(tensor) in written:
                    tensor.data = tensor.data.clone()
    finally:
        writes.undo()


def weights_of(root: nn.Module) -> list[torch.Tensor]:
    """Parameters, buffers, and the constants that an export keeps as attributes."""
    attributes = (value for module in root.modules() for value in vars(module).values())
    constants = (value for value in attributes if isinstance(value, torch.Tensor))
    return [*root.parameters(), *root.buffers(), *constants]
