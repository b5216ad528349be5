"""The scale of a tensor, which its default tolerance follows."""

import math
from itertools import count

import numpy as np
import torch

_SAMPLE = 1024
_FEW_VALUES = 8


def typical_magnitude(tensor: torch.Tensor) -> float:
    """The median of the distinct finite, non-zero magnitudes; 1 if there is none.

    A value that masks or pads counts once, however many elements hold it.

    >>> typical_magnitude(torch.tensor([-1e9, -1e9, -1e9, 0, 0.25, -0.5]))
    0.5
    """
    flat = tensor.reshape(-1)
    values = _distinct_in_sample(flat)
    if len(values) <= _FEW_VALUES and len(flat) > _SAMPLE:
        # The sample may have hit nothing but the mask.
        rest = flat.float() if flat.element_size() == 1 else flat
        rest = rest[~rest.isnan()]
        for value in values:
            rest = rest[rest.abs() != value]
        values = np.union1d(values, _distinct_in_sample(rest))
    values = values[np.isfinite(values) & (values > 0)]
    return float(values[(len(values) - 1) // 2]) if len(values) else 1.0


def _distinct_in_sample(flat: torch.Tensor) -> np.ndarray:
    # A step that shares no factor with the size visits every index of every axis.
    steps = count(max(1, len(flat) // _SAMPLE))
    step = next(step for step in steps if math.gcd(step, len(flat)) == 1)
    return np.unique(np.abs(flat[::step].cpu().double().numpy()))
