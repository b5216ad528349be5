"""Agreement as a signal-to-quantisation-noise ratio (SQNR), in decibels."""

import math
import re
from dataclasses import replace

import torch

from fxwidgets.records.differences import Difference

# Such an element that comes through unchanged is a mask, and would drown the signal.
_MASK = 1e4
_SCORES = re.compile(r"logit|score|prob", re.IGNORECASE)
_CHUNK = 1 << 20  # Elements at a time, which bounds the temporary memory.


def sqnr(expected: torch.Tensor, actual: torch.Tensor) -> float:
    """The ratio of the reference's power to the error's.

    >>> round(sqnr(torch.tensor([3.0, 4.0]), torch.tensor([3.0, 4.5])))
    20
    """
    signal, _, noise = _powers(expected, actual)
    return _decibels(signal, noise)


def judged_by_sqnr(
    found: Difference, expected: torch.Tensor, actual: torch.Tensor, least: float
) -> Difference:
    """``found``, which is close if its SQNR reaches ``least``.

    Labels have no amplitude, so theirs is that of the share that differs: 20 dB is 10%.
    """
    cosine = top1 = None
    if expected.is_floating_point():
        signal, own, noise = _powers(expected, actual)
        ratio, top1 = _decibels(signal, noise), _top1(found.name, expected, actual)
        if expected.numel() > 1 and 0 < signal * own < math.inf and noise < math.inf:
            cosine = min((signal + own - noise) / (2 * math.sqrt(signal * own)), 1.0)
    else:
        differing = int((expected != actual).sum())
        ratio = _decibels(expected.numel() ** 2, differing**2)
        top1 = 1 - differing / expected.numel() if expected.numel() > 1 else None
    return replace(
        found,
        close=ratio >= least,
        wrong=0,
        worst=(),
        sqnr=ratio,
        min_sqnr=least,
        cosine=cosine,
        top1=top1,
    )


def _powers(expected: torch.Tensor, actual: torch.Tensor) -> tuple[float, float, float]:
    """The sums of squares of each, and of their difference."""
    total = torch.zeros(3, dtype=torch.float64)
    chunks = (t.detach().reshape(-1).split(_CHUNK) for t in (expected, actual))
    for x, y in zip(*chunks, strict=True):
        x, y = x.cpu().double(), y.cpu().double()
        if not x.dot(x) < _MASK**2:
            is_mask = ((x == y) & (x.abs() >= _MASK)) | (x.isnan() & y.isnan())
            x, y = x[~is_mask], y[~is_mask]
        total += torch.stack([each.dot(each) for each in (x, y, x - y)])
    signal, own, noise = total.nan_to_num(math.inf, math.inf).tolist()
    return signal, own, noise


def _decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return math.inf
    if signal == 0 or noise == math.inf:
        return -math.inf
    return 10 * math.log10(signal / noise)


def _top1(name: str, expected: torch.Tensor, actual: torch.Tensor) -> float | None:
    """For what looks like scores: named so, or an unnamed matrix."""
    is_unnamed = name == "output" or name.startswith("output[")
    are_scores = _SCORES.search(name) or (is_unnamed and expected.dim() == 2)
    if not are_scores or expected.dim() < 2 or expected.shape[-1] < 2:
        return None
    same = expected.argmax(-1) == actual.argmax(-1)
    return int(same.sum()) / same.numel() if same.numel() else None
