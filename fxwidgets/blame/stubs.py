"""Keeping what a stubbed module holds, such as packed weights, out of an export.

An exporter reads every submodule's weights and attributes, whether it is called or not.
"""

from collections.abc import Collection, Mapping
from itertools import takewhile
from typing import Any

import torch
from torch import nn

from fxwidgets.records.modules import ancestors
from fxwidgets.values.nested import is_dense


def special_holders(
    modules: Mapping[str, nn.Module], stubs: Collection[str], replayed: Collection[str]
) -> list[nn.Module]:
    """The modules that a stub keeps from running, and that hold something special."""
    found: dict[str, nn.Module] = {}
    for path, module in modules.items() if stubs else ():
        outwards = (path, *reversed(ancestors(path)))
        idle = [*takewhile(lambda p: p not in stubs and p not in replayed, outwards)]
        chain = outwards[: len(idle) + 1]
        if chain[-1] in stubs and any(map(is_special, vars(module).values())):
            found |= {each: modules[each] for each in chain}
    return [m for m in found.values() if not isinstance(m, torch.jit.ScriptModule)]


def is_special(value: Any) -> bool:
    """Whether it is a script object or a tensor that is not dense, or lists one."""
    parts = value.values() if isinstance(value, dict) else value
    return any(
        isinstance(part, torch.ScriptObject)
        or (isinstance(part, torch.Tensor) and not is_dense(part))
        for part in (parts if isinstance(value, dict | list | tuple) else [value])
    )


class Holder(nn.Module):
    """Holds modules, calls none of them, and returns its inputs: a control."""

    def __init__(self, modules: Collection[nn.Module]) -> None:
        super().__init__()
        self.training = False
        self.held = nn.ModuleList(modules)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(tensor.clone() for tensor in tensors)
