"""The one comparison of results, for modules, nodes and passes alike."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fxwidgets.records.differences import Difference, Element
from fxwidgets.values.inputs import describe
from fxwidgets.values.magnitudes import typical_magnitude
from fxwidgets.values.nested import flatten
from fxwidgets.values.sqnr import judged_by_sqnr

WORST_ELEMENTS = 8
_CHUNK = 1 << 20  # Elements compared at a time, which bounds the temporary memory.

# (atol, rtol) for a result of magnitude 1, by the precision in which it was computed.
_DEFAULTS = {
    torch.float64: (1e-6, 1e-5),
    torch.float32: (1e-4, 1e-3),
    torch.float16: (1e-2, 1e-2),
    torch.bfloat16: (5e-2, 5e-2),
}
_COARSE = (1e-1, 1e-1)
_NUMBERS = (torch.Tensor, np.ndarray, np.generic, bool, int, float, complex)

Named = list[tuple[str, Any]]
"""Tensors, arrays and numbers in order, each with its name."""


@dataclass(frozen=True, slots=True)
class Tolerance:
    """The tolerances of a comparison. One that is ``None`` follows from the result.

    Attributes:
        precision: The coarsest dtype that the computation went through. A float32
            result of a bfloat16 model is only as exact as bfloat16.
        rounding: The absolute error that rounding is known to explain.
        refine: Gives a better-informed tolerance for the result of this name, if that
            fails. It may run the model, as ``values/rounding.py`` does.
        min_sqnr: If given, a result is judged by its SQNR alone.
    """

    atol: float | None = None
    rtol: float | None = None
    precision: torch.dtype = torch.float64
    rounding: float = 0.0
    refine: Callable[[str], "Tolerance"] | None = None
    min_sqnr: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if value is not None and not isinstance(value, int | float | np.floating):
                raise TypeError(f"{name} must be a number or None, not {value!r}.")
            if value is not None and not value >= 0:
                raise ValueError(f"{name} must be zero or more, not {value!r}.")

    def through(self, dtypes: Iterable[torch.dtype]) -> "Tolerance":
        """This tolerance, for a computation that uses these dtypes."""
        return replace(self, precision=coarsest([self.precision, *dtypes]))

    def for_result(self, expected: torch.Tensor) -> tuple[float, float]:
        """The (atol, rtol) for this result. Only a given ``atol`` loosens integers."""
        if expected.dtype == torch.bool or self.min_sqnr is not None:
            return 0.0, 0.0
        if not expected.is_floating_point():
            return self.atol or 0.0, 0.0
        atol, rtol = max(defaults_for(expected.dtype), defaults_for(self.precision))
        rtol = rtol if self.rtol is None else float(self.rtol)
        if self.atol is not None:
            return float(self.atol), rtol
        # A large result may be mostly a mask, so only measured rounding loosens it.
        atol *= min(typical_magnitude(expected), 1.0)
        # Kernels flush subnormal numbers to zero, and clamp the argument of exp.
        wide = expected.dtype if expected.element_size() > 4 else torch.float32
        underflow = 16 * torch.finfo(wide).tiny
        return float(f"{max(atol, self.rounding, underflow):.2g}"), rtol


def defaults_for(precision: torch.dtype) -> tuple[float, float]:
    """The default (atol, rtol) of a result of magnitude 1."""
    return _DEFAULTS.get(precision, _COARSE)


def coarsest(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    """The least precise of the floating-point dtypes; float64 if there is none."""
    known = (dtype for dtype in dtypes if dtype in _DEFAULTS)
    return max(known, key=_DEFAULTS.__getitem__, default=torch.float64)


def compare_nested(
    name: str, expected: Any, actual: Any, tolerance: Tolerance, input_set: int = 0
) -> list[Difference]:
    """A difference for each number or tensor in two nested values, paired in order.

    Containers may differ, since ONNX and graph modules return flat tuples.
    """
    wanted, got = numbers_in(expected, name), numbers_in(actual, name)
    return compare_named(name, wanted, got, tolerance, input_set)


def compare_named(
    name: str,
    wanted: Named,
    got: Named,
    tolerance: Tolerance,
    input_set: int,
    *,
    is_exported: bool = False,
    comparison: Callable[[str, Any, Any, Tolerance, int], Difference] | None = None,
) -> list[Difference]:
    """Pair up two lists of outputs, and return a difference for each pair.

    Args:
        name: The name of the single difference given if they cannot be paired.
        is_exported: Whether ``got`` is a back end's, which may add or drop scalars.
        comparison: Used in place of ``compare``.
    """
    if is_exported and len(wanted) != len(got):
        # A size that was a plain integer in eager mode can be one more output.
        if dict(wanted).keys() <= (by_name := dict(got)).keys():
            got = [(label, by_name[label]) for label, _ in wanted]
        else:
            wanted = [item for item in wanted if isinstance(item[1], torch.Tensor)]
    if len(wanted) != len(got):
        problem = f"{len(got)} values, where {len(wanted)} were expected"
        return [incomparable(name, problem, input_set)]
    return [
        (comparison or compare)(label, a, b, tolerance, input_set)
        for (label, a), (_, b) in zip(wanted, got, strict=True)
    ]


def numbers_in(value: Any, name: str = "") -> Named:
    """The tensors, arrays and numbers in ``value``, with their names."""
    return [item for item in flatten(value).named(name) if is_numeric(item[1])]


def is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biufc"
    return isinstance(leaf, _NUMBERS)


def compare(
    name: str, expected: Any, actual: Any, tolerance: Tolerance, input_set: int = 0
) -> Difference:
    """Compare two tensors, arrays or numbers. NaN equals NaN."""
    a, b = as_real_tensor(expected), as_real_tensor(actual)
    if not (isinstance(expected, torch.Tensor) and isinstance(actual, torch.Tensor)):
        # A Python number has no dtype or shape of its own to disagree about.
        b = b.reshape(a.shape) if a.numel() == b.numel() == 1 else b
        dtype = max(a.dtype, b.dtype, key=lambda d: _DEFAULTS.get(d, (0, 0)))
        a, b = a.to(dtype), b.to(dtype)
    are_floats = a.is_floating_point() and b.is_floating_point()
    if are_floats and tolerance.min_sqnr is not None:
        common = torch.promote_types(a.dtype, b.dtype)
        a, b = a.to(common), b.to(common)
    if a.shape != b.shape or a.dtype != b.dtype:
        problem = f"{describe(actual)}, where {describe(expected)} was expected"
        return incomparable(name, problem, input_set)
    atol, rtol = tolerance.for_result(a)
    same = Difference(
        name, True, 0.0, 0.0, atol, rtol, 0, a.numel(), input_set=input_set
    )
    b = b.to(a.device)
    is_equal = a.element_size() > 1 and torch.equal(a, b)
    found = same if is_equal else _measured(same, a, b)
    if tolerance.min_sqnr is not None:
        return judged_by_sqnr(found, a, b, tolerance.min_sqnr)
    may_be_rounding = a.is_floating_point() and math.isfinite(found.absolute)
    if not found.close and may_be_rounding and tolerance.refine:
        return compare(name, expected, actual, tolerance.refine(name), input_set)
    return found


def worst(differences: Iterable[Difference]) -> Difference | None:
    """The largest failing difference; the largest of all if none fails."""
    return max(differences, key=severity, default=None)


def severity(difference: Difference) -> tuple[bool, float]:
    """A sort key by which any difference that fails is above any that passes."""
    size = difference.absolute if difference.sqnr is None else -difference.sqnr
    return not difference.close, size


def incomparable(name: str, problem: str, input_set: int) -> Difference:
    return Difference(
        name, False, math.inf, math.inf, problem=problem, input_set=input_set
    )


def as_real_tensor(value: Any) -> torch.Tensor:
    """A tensor, array or number as a dense tensor of real numbers."""
    if not isinstance(value, torch.Tensor):
        value = torch.from_numpy(np.array(value))
    tensor: torch.Tensor = value.detach()
    if tensor.is_nested:
        tensor = torch.nested.to_padded_tensor(tensor, 0.0)
    elif tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    # ONNX has no complex type and returns real pairs.
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _measured(blank: Difference, a: torch.Tensor, b: torch.Tensor) -> Difference:
    flat_a, flat_b = a.reshape(-1), b.reshape(-1)
    absolute = relative = 0.0
    wrong = 0
    outliers: list[tuple[float, int]] = []
    for start in range(0, flat_a.numel(), _CHUNK):
        x, y = (t[start : start + _CHUNK].cpu() for t in (flat_a, flat_b))
        # Two large integers can differ and still be the same float64.
        least = 0.0 if x.is_floating_point() else (x != y).double()
        x, y = x.double(), y.double()
        agree = (x == y) | (x.isnan() & y.isnan())
        error = (x - y).abs().nan_to_num(math.inf, math.inf).masked_fill(agree, 0)
        error = error.clamp(min=least)
        scale = x.abs().nan_to_num(0, 0)
        excess = error - (blank.atol + blank.rtol * scale)
        absolute = max(absolute, error.max().item())
        ratio = (error / scale).masked_fill(scale == 0, 0)
        relative = max(relative, ratio.max().item())
        if count := int((excess > 0).sum()):
            wrong += count
            values, indices = excess.topk(min(count, WORST_ELEMENTS))
            outliers += zip(values.tolist(), (indices + start).tolist(), strict=True)
    elements = []
    for _, at in sorted(outliers, key=lambda o: -o[0])[:WORST_ELEMENTS]:
        index = tuple(map(int, np.unravel_index(at, tuple(a.shape))))
        elements.append(Element(index, float(flat_a[at]), float(flat_b[at])))
    return replace(
        blank,
        close=not wrong,
        absolute=absolute,
        relative=relative,
        wrong=wrong,
        worst=tuple(elements),
    )
