"""Telling rounding from a fault, by how far eager mode itself is from float64."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fxwidgets.bisection.slices import Slice
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.faults import catalogue
from fxwidgets.values.comparing import Named, Tolerance, numbers_in
from fxwidgets.values.precision import computing_in
from fxwidgets.values.randomness import seeded
from fxwidgets.values.rounding import Compute, allowing_rounding, slack_for


def slice_tolerance(
    tolerance: Tolerance, piece: Slice, named: Callable[[Any], Named] | None = None
) -> Tolerance:
    """The tolerance for a slice's outputs, which allows for their rounding.

    Args:
        named: Names the outputs as the comparison does, if not after their nodes.
    """

    def rerun(run: Callable[[Compute], Named]) -> Named:
        module, arguments = piece.module(), piece.arguments()
        with seeded(), torch.no_grad():
            return run(lambda: (named or piece.named)(module(*arguments)))

    return allowing_rounding(tolerance, rerun)


def exact_results(piece: Slice) -> list[Any] | None:
    """A slice's outputs computed in float64, if its operators can do that."""
    module, arguments = piece.module(), piece.arguments()
    try:
        with seeded(), torch.no_grad(), computing_in(torch.float64):
            return list(module(*arguments))
    except Exception:
        return None


def is_rounding(
    expected: Any, actual: Any, exact: Any = None, *, eager: Any = None
) -> bool:
    """Whether two nested results differ by no more than rounding explains.

    Args:
        exact: The same in float64. Without it, only a few ULPs may differ.
        eager: Eager mode's result, if ``expected`` is some other back end's.

    >>> one = torch.ones(2)
    >>> is_rounding(one, one + 2e-7), is_rounding(one, one + 1e-3)
    (True, False)
    """
    wanted, got = _tensors(expected), _tensors(actual)
    rounded, precise = wanted if eager is None else _tensors(eager), _tensors(exact)
    noises = [0.0] * len(wanted)
    if len(rounded) == len(precise) == len(wanted):
        noises = list(map(_noise, rounded, precise))
    return len(wanted) == len(got) and all(map(_within, wanted, got, noises))


def note_rounding(diagnostics: DiagnosticLog, backend: str) -> None:
    diagnostics.add(
        "accumulated-rounding",
        logging.WARNING,
        f"No operator is wrong under {backend}: the mismatch is rounding error that "
        f"adds up, or that the model amplifies. {catalogue.ROUNDING.advice}",
    )


def _tensors(value: Any) -> Sequence[torch.Tensor]:
    tensors = [torch.as_tensor(number).cpu() for _, number in numbers_in(value)]
    return [
        torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in tensors
    ]


def _noise(rounded: torch.Tensor, exact: torch.Tensor) -> float:
    """The largest error that cancellation gave eager mode.

    One ULP of a huge element, such as a mask's, says nothing about the others.
    """
    is_comparable = rounded.shape == exact.shape and rounded.is_floating_point()
    if not is_comparable or not exact.numel():
        return 0.0
    error = (rounded.double() - exact).abs().nan_to_num(0, 0)
    return error.masked_fill(error <= _ulp(rounded), 0).max().item()


def _within(expected: torch.Tensor, actual: torch.Tensor, noise: float) -> bool:
    if expected.shape != actual.shape or expected.dtype != actual.dtype:
        return False
    if not expected.is_floating_point():
        return torch.equal(expected, actual)
    slack = slack_for(expected.dtype)
    a, b = expected.double(), actual.double()
    close = (a - b).abs() <= slack * (noise + _ulp(expected))
    return bool((close | (a == b) | (a.isnan() & b.isnan())).all())


def _ulp(tensor: torch.Tensor) -> torch.Tensor:
    return torch.finfo(tensor.dtype).eps * tensor.double().abs().nan_to_num(0, 0)
