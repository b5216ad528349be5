"""A call's result without its data, from which a stand-in for it can be made."""

from typing import Any, NamedTuple

import numpy as np
import torch

from fxwidgets.values.nested import FlatValue, TooComplexError, flatten, is_dense

MAX_LEAVES = 256


class TensorOutline(NamedTuple):
    """The metadata of a dense tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


def outline(result: Any) -> FlatValue | None:
    """``result`` with an outline for each tensor; ``None`` if that loses too much."""
    try:
        layout, leaves = flatten(result)
    except TooComplexError:
        return None
    if len(leaves) > MAX_LEAVES or not all(map(_has_outline, leaves)):
        return None
    return FlatValue(layout, [*map(_outlined, leaves)])


def _has_outline(leaf: Any) -> bool:
    if not isinstance(leaf, torch.Tensor):
        return not isinstance(leaf, np.ndarray)
    return is_dense(leaf)


def _outlined(leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return leaf
    return TensorOutline((*leaf.shape,), leaf.stride(), leaf.dtype, leaf.device)
