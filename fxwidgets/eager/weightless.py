"""Running a model that has shapes but no data: on the meta device, or fake."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from fxwidgets.compat.capture import static_fake_mode, without_fake_mode
from fxwidgets.compat.modules import own_parameters, own_tensors
from fxwidgets.compat.patching import patched
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copy_leaf, has_data, mapped, tensors_in

_CHECKS = frozenset({"equal", "allclose"})
_NUMBERS = frozenset({"item", "__int__", "__index__", "__float__"})
_ARRAYS = frozenset({"numpy", "__array__", "tolist"})


class WeightlessMode(TorchFunctionMode):
    """Runs eager code on fake tensors, making up the values that it reads.

    A made-up value lets the trace go on past a fault, so that later ones are found.
    Numbers are 1. ``equal``, ``allclose`` and ``all`` are true; other tests are false.

    Attributes:
        made_up: Whether the model has read a value.
    """

    def __init__(self, sample: torch.Tensor) -> None:
        super().__init__()
        self.made_up = False
        self._is_meta = not hasattr(sample, "fake_mode")
        self._fake_mode = static_fake_mode() if self._is_meta else sample.fake_mode  # type: ignore[attr-defined]
        self._last_all: torch.Tensor | None = None

    @staticmethod
    def of(
        modules: Iterable[nn.Module], input_sets: list[InputSet]
    ) -> "WeightlessMode | None":
        """``None`` if the model and its inputs have the data to run for real."""
        modules = [*modules]
        own = chain.from_iterable(map(own_tensors, modules))
        if _is_loaded(modules):  # A part that was left on meta may never be called.
            own = chain(tensor for tensor in own if not tensor.is_meta)
        tensors = chain(own, tensors_in(input_sets[0][:]))
        return next((WeightlessMode(t) for t in tensors if not has_data(t)), None)

    def convert(self, input_set: InputSet) -> InputSet:
        """The input set with meta or fake tensors, to match the model's."""

        def without_data(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor) or not has_data(leaf):
                return leaf
            if self._is_meta:
                return leaf.to("meta")
            return self._fake_mode.from_tensor(leaf)

        return InputSet(*mapped(without_data, input_set[:]))

    def export_copy(self, leaf: Any) -> Any:
        """A copy of an eager run's value, as an input that an export accepts."""
        if not self._is_meta or not isinstance(leaf, torch.Tensor):
            return copy_leaf(leaf)
        with without_fake_mode():
            return torch.empty(leaf.shape, dtype=leaf.dtype, device="meta")

    def default_device(self) -> AbstractContextManager[Any]:
        """A context in which the default device is meta, if the model is on it."""
        return torch.device("meta") if self._is_meta else nullcontext()

    @contextmanager
    def running(self) -> Iterator[None]:
        lenient = patched(self._fake_mode, "allow_non_fake_inputs", lambda _: True)
        with lenient, self._fake_mode, self.default_device(), self:
            yield

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        reads = name == "__bool__" or name in _CHECKS | _NUMBERS | _ARRAYS
        if reads and getattr(args[0], "constant", None) is None:
            self.made_up = True
            return self._value(name, args[0])
        result = func(*args, **kwargs or {})
        if name == "all":
            self._last_all = result
        return result

    def _value(self, name: str, tensor: torch.Tensor) -> Any:
        if name in _ARRAYS:
            dtype = np.float32 if tensor.is_floating_point() else int
            ones = np.ones(tensor.shape, dtype)
            return ones.tolist() if name == "tolist" else ones
        if name in _CHECKS:
            return True
        if name == "__bool__" or (name == "item" and tensor.dtype == torch.bool):
            return tensor is self._last_all
        is_float_item = name == "item" and tensor.is_floating_point()
        return 1.0 if is_float_item or name == "__float__" else 1


def _is_loaded(modules: Iterable[nn.Module]) -> bool:
    """Whether most of the weights have data."""
    weights = chain.from_iterable(map(own_parameters, modules))
    return sum(w.numel() if has_data(w) else -w.numel() for w in weights) > 0
