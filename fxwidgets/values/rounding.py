"""Telling rounding from error, by running the reference again in float64.

A result is first held to the tolerance of its own dtype and scale. Only if that fails
does the reference run again, to see which dtypes the result went through. Only if it
still fails does the reference run in float64.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fxwidgets.values.comparing import (
    Named,
    Tolerance,
    as_real_tensor,
    coarsest,
    defaults_for,
)
from fxwidgets.values.magnitudes import typical_magnitude
from fxwidgets.values.nested import copy_leaf
from fxwidgets.values.precision import PrecisionLog, computing_in
from fxwidgets.values.randomness import HostRandomState, RandomState

Compute = Callable[[], Named]
"""Runs the reference, and names its results as the comparison does."""

Rerun = Callable[[Callable[[Compute], Named]], Named]
"""Hands its argument a ``Compute``, with the seed fixed and the state undone after."""

# Another order of summation, or approximation of exp, may have this many times eager
# mode's own error. Half precision is summed in float32, so it varies less.
_SLACK = {torch.float64: 1024, torch.float32: 32}
_SLACK_IN_LOW_PRECISION = 4
# A result is nothing but noise if its true value is below this share of the error.
_NOISE_SHARE = 1e-2
_SIGMOID_ERROR = 4 * torch.finfo(torch.float32).eps / _SLACK[torch.float32]


def slack_for(precision: torch.dtype) -> int:
    """How many times the reference's own error a right result may be off by."""
    return _SLACK.get(precision, _SLACK_IN_LOW_PRECISION)


def allowing_rounding(tolerance: Tolerance, rerun: Rerun) -> Tolerance:
    """The tolerance, with defaults that widen as far as rounding explains.

    Its ``precision`` then counts only where the reference cannot run in float64.
    """
    if tolerance.min_sqnr is not None or None not in (tolerance.atol, tolerance.rtol):
        return tolerance
    refine = _Reruns(tolerance, rerun).with_precision
    return Tolerance(tolerance.atol, tolerance.rtol, refine=refine)


class _Reruns:
    """Further runs of the reference, each made when a comparison first needs it.

    They are compared with each other. The first run may have had another state.
    """

    def __init__(self, tolerance: Tolerance, rerun: Rerun) -> None:
        self._tolerance, self._rerun = tolerance, rerun
        self._log = PrecisionLog()
        self._is_random = False
        self._converted: dict[torch.dtype, dict[str, Any]] = {}

    def with_precision(self, name: str) -> Tolerance:
        if not isinstance(result := self._results.get(name), torch.Tensor):
            return self._tolerance
        precision = self._log.precision_of(result)
        return replace(self._tolerance, precision=precision, refine=self._with_rounding)

    def _with_rounding(self, name: str) -> Tolerance:
        result = as_real_tensor(self._results[name])
        precision = coarsest(
            [self._log.precision_of(self._results[name]), result.dtype]
        )
        # Nothing is wider than float64, so its noise is estimated from float32's.
        dtype = torch.float32 if precision == torch.float64 else torch.float64
        if dtype not in self._converted and not self._is_random:
            self._converted[dtype] = self._run(computing_in(dtype), _AbsoluteSigmoid())
        other = self._converted.get(dtype, {}).get(name)
        if other is None or (other := as_real_tensor(other)).shape != result.shape:
            return self._tolerance.through([precision])
        if precision == torch.float64:
            ratio = defaults_for(precision)[0] / defaults_for(dtype)[0]
            rounding = ratio * _explained(other, result, dtype)
        else:
            rounding = _explained(result, other, precision)
        return replace(self._tolerance, precision=precision, rounding=rounding)

    @cached_property
    def _results(self) -> dict[str, Any]:
        return self._run(self._log)

    def _run(self, *modes: AbstractContextManager[Any]) -> dict[str, Any]:
        """The results under these modes; none if the reference cannot run so."""

        def run(compute: Compute) -> Named:
            generators = RandomState()
            with ExitStack() as stack:
                for mode in modes:
                    stack.enter_context(mode)
                results = [(name, copy_leaf(value)) for name, value in compute()]
            self._is_random |= generators.has_moved()  # Draws depend on the dtype.
            return results

        host = HostRandomState()
        try:
            return dict(self._rerun(run))
        except Exception:
            return {}
        finally:
            host.restore()


def _explained(
    rounded: torch.Tensor, exact: torch.Tensor, precision: torch.dtype
) -> float:
    """The ``atol`` that covers a result's rounding error.

    It stops at the default for a result of magnitude 1, or of its own if that is more.
    An error beyond that is worth reporting, whatever causes it.
    """
    atol, rtol = defaults_for(precision)
    # A mask of ``finfo(dtype).min`` is out of range here, and has no error.
    in_range = exact.abs() <= torch.finfo(rounded.dtype).max
    rounded, exact = rounded.double()[in_range], exact.double()[in_range]
    error = (rounded - exact).abs().nan_to_num(0, 0)
    # What rtol covers, such as one ULP of a mask, says nothing of other elements.
    counts = slack_for(precision) * error > rtol * rounded.abs()
    if not counts.any():
        return 0.0
    noise = error[counts].max().item()
    if exact.abs().max() < _NOISE_SHARE * noise:
        return slack_for(precision) * noise
    return min(slack_for(precision) * noise, atol * max(typical_magnitude(rounded), 1))


class _AbsoluteSigmoid(TorchFunctionMode):
    """Adds the error of a sigmoid that is computed as ``0.5 + tanh(x / 2) / 2``.

    onnxruntime's is, so its small probabilities are only as exact as numbers near 1.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "").partition(".")[0].rstrip("_")
        factor = args[0].detach().abs() if name == "silu" and args else 1
        result = func(*args, **kwargs or {})
        if name in ("sigmoid", "special_expit", "log_sigmoid", "silu"):
            result.data.add_(factor * _SIGMOID_ERROR)
        return result
