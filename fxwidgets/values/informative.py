"""Whether agreeing with a result proves anything about how it was computed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch

from fxwidgets.values.comparing import Named, as_real_tensor
from fxwidgets.values.nested import tensors_in


def vacuous_among(
    results: Named, inputs: Any, weights: Callable[[], Iterable[torch.Tensor]] = tuple
) -> set[str]:
    """The names of the results that prove nothing.

    Beside a tensor, a Python number is a size or a setting, so it is among them.
    """
    given = tensors_in(inputs)
    has_tensors = any(isinstance(value, torch.Tensor) for _, value in results)
    return {
        name
        for name, value in results
        if (has_tensors and isinstance(value, int | float))
        or not _is_informative(value, given, weights())
    }


def _is_informative(
    result: Any, inputs: Sequence[torch.Tensor], weights: Iterable[torch.Tensor]
) -> bool:
    """False for a result that is empty, all NaN, or constant though its inputs vary.

    That includes one that is the same for each sample, as a layer's bias is. Zero is
    what a dead layer gives for anything, so it counts as constant even as a scalar.
    """
    tensor = _numbers(result)
    if not tensor.numel():
        return False
    if _repeats_a_row(tensor):
        batches = [t for t in _readable(inputs) if t.shape[:1] == tensor.shape[:1]]
        if not all(map(_repeats_a_row, batches)):
            return False
        tensor = tensor[0] if batches else tensor
    if _varies(tensor):
        return True
    value = tensor.reshape(-1)[0]
    if tensor.numel() == 1 and not tensor.is_floating_point():
        return True
    if value == 0 or not value.isfinite():
        return False
    sources = _readable(chain(inputs, weights))
    return tensor.numel() == 1 or not any(map(_varies, sources))


def _readable(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The plain, dense ones. A sparse one may be too large to make dense."""
    for tensor in tensors:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if is_plain and tensor.layout == torch.strided and not tensor.is_meta:
            yield _numbers(tensor)


def _numbers(value: Any) -> torch.Tensor:
    tensor = as_real_tensor(value)
    # Few operators take float8, or unsigned integers wider than a byte.
    is_rare = tensor.element_size() == 1 or not tensor.dtype.is_signed
    if is_rare and tensor.dtype not in (torch.bool, torch.int8, torch.uint8):
        return tensor.float()
    return tensor


def _repeats_a_row(tensor: torch.Tensor) -> bool:
    if not tensor.dim() or len(tensor) < 2 or not tensor[0].equal(tensor[-1]):
        return False
    return tensor.equal(tensor[:1].expand_as(tensor))


def _varies(tensor: torch.Tensor) -> bool:
    """Whether its elements differ, and some are finite."""
    if not tensor.numel():
        return False
    low, high = torch.aminmax(tensor)
    return bool(low != high and (low.isfinite() or tensor.isfinite().any()))
