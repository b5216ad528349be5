"""Scalar tensors that an export knows the value of, such as ``torch.tensor(2)``.

Code may branch on one and still export, so a stub must return it as a constant too.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from fxwidgets.compat.tensors import version
from fxwidgets.values.nested import has_data, tensors_in


class ConstantTensor(NamedTuple):
    """The arguments of ``torch.tensor`` that make it again."""

    data: Any
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(tensor: torch.Tensor) -> "ConstantTensor":
        return ConstantTensor(tensor.tolist(), tensor.dtype, tensor.device)

    def build(self) -> torch.Tensor:
        return torch.tensor(self.data, dtype=self.dtype, device=self.device)


class ConstantTracker(TorchFunctionMode):
    """Follows one-element tensors made from Python numbers, as fake tensors do."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[int, tuple[torch.Tensor, int | None]] = {}

    def is_constant(self, tensor: torch.Tensor) -> bool:
        known = self._known.get(id(tensor))
        return known is not None and known[1] == version(tensor)

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **kwargs or {})
        if type(result) is torch.Tensor and result.numel() == 1 and has_data(result):
            sources = tensors_in((args, kwargs))
            is_literal = function in (torch.tensor, torch.as_tensor)
            if (sources or is_literal) and all(map(self.is_constant, sources)):
                self._known[id(result)] = result, version(result)
        return result
