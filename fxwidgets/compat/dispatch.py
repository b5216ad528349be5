"""Watching each operator of an eager run at the dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class OperatorMeter(TorchDispatchMode):
    """Calls ``check(name, arguments by name)`` before each operator.

    Attributes:
        largest: The bytes of the largest tensor that an operator has allocated.
    """

    supports_higher_order_operators = True

    def __init__(self, check: Callable[[str, dict[str, Any]], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.largest = 0
        self._check = check

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload):
            return func(*args, **kwargs)
        names = (argument.name for argument in func._schema.arguments)
        self._check(func._schema.name, dict(zip(names, args, strict=False)) | kwargs)
        result = func(*args, **kwargs)
        for each in result if isinstance(result, tuple | list) else [result]:
            if isinstance(each, torch.Tensor) and not func.is_view:
                self.largest = max(self.largest, each.numel() * each.element_size())
        return result
