"""Modes that follow, or change, the floating-point dtypes in which code computes."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from fxwidgets.compat.fx_graphs import namespace_of
from fxwidgets.compat.patching import patched
from fxwidgets.compat.tensors import functions_unobserved, storage_key
from fxwidgets.values.comparing import coarsest
from fxwidgets.values.nested import tensors_in
from fxwidgets.values.writes import write_targets

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_COMPLEX = (torch.complex64, torch.complex128)
_CASTS = (
    torch.Tensor.half,
    torch.Tensor.bfloat16,
    torch.Tensor.float,
    torch.Tensor.double,
)


class PrecisionLog(TorchFunctionMode):
    """While it is entered, follows the coarsest dtype that each tensor went through.

    Inputs and weights count as exact, since both sides of a comparison share them.
    """

    def __init__(self) -> None:
        super().__init__()
        self._by_storage: dict[int | None, torch.dtype] = {}

    def precision_of(self, tensor: torch.Tensor) -> torch.dtype:
        return self._by_storage.get(storage_key(tensor), torch.float64)

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        read = {
            storage_key(t): self.precision_of(t) for t in tensors_in((args, kwargs))
        }
        result = func(*_staying_in(self, func, args), **kwargs)
        made = [t for t in tensors_in(result) if storage_key(t) not in read]
        for tensor in (*made, *write_targets(func, args, kwargs)):
            own = [tensor.dtype.to_real()]
            if _has_subgraphs(func):  # Its nodes have just been followed.
                own.append(self.precision_of(tensor))
            self._by_storage[storage_key(tensor)] = coarsest([*own, *read.values()])
        return result


@contextmanager
def computing_in(dtype: torch.dtype) -> Iterator[None]:
    """Make torch calls compute in ``dtype``, in place of any other float.

    A parameter is converted at each use, so no copy of a whole model is held. Any other
    tensor is converted once, and later calls read and write that copy.

    >>> with computing_in(torch.float64):
    ...     nn.Linear(2, 2)(torch.ones(2).half()).dtype
    torch.float64
    """
    default, mode = torch.get_default_dtype(), _Converting(dtype)
    try:
        torch.set_default_dtype(dtype)
        with patched(torch.jit.ScriptModule, "__call__", mode.calling_a_copy), mode:
            yield
    finally:
        torch.set_default_dtype(default)


class _Converting(TorchFunctionMode):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._dtypes = dict.fromkeys(_FLOATS, dtype)
        self._dtypes |= dict.fromkeys(_COMPLEX, dtype.to_complex())
        self._copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = map_aggregate((args, kwargs or {}), self.converted)
        if func in _CASTS:
            return args[0].to(self._dtype)
        try:
            return func(*_staying_in(self, func, args), **kwargs)
        except RuntimeError:
            if self._dtype != torch.float64 or [*write_targets(func, args, kwargs)]:
                raise
        # Custom and grouped kernels often have no float64 version.
        args, kwargs = map_aggregate(
            (args, kwargs), _Converting(torch.float32).converted
        )
        return map_aggregate(func(*args, **kwargs), self.converted)

    def calling_a_copy(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the call of a scripted module, inside which no mode sees anything."""

        def wrapper(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            with functions_unobserved():
                args, kwargs = map_aggregate((args, kwargs), self.converted)
                converted = copy.deepcopy(module).to(self._dtype)
                return call(converted, *args, **kwargs)

        return wrapper

    def converted(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.dtype):
            return self._dtypes.get(leaf, leaf)
        if not isinstance(leaf, torch.Tensor):
            return leaf
        dtype = self._dtypes.get(leaf.dtype, leaf.dtype)
        if dtype == leaf.dtype or isinstance(leaf, nn.Parameter):
            return leaf.to(dtype)
        if id(leaf) not in self._copies:
            self._copies[id(leaf)] = leaf, leaf.to(dtype)
        return self._copies[id(leaf)][1]


def _has_subgraphs(func: Any) -> bool:
    return namespace_of(func) == "higher_order"


def _staying_in(mode: TorchFunctionMode, func: Any, args: Any) -> Any:
    """The arguments, with subgraphs that enter ``mode``. Torch leaves it for a call."""

    def entering(subgraph: Callable[..., Any]) -> Callable[..., Any]:
        def call(*operands: Any) -> Any:
            with mode:
                return subgraph(*operands)

        return call

    if not _has_subgraphs(func):
        return args
    return [entering(arg) if isinstance(arg, nn.Module) else arg for arg in args]
