"""How far one result is from another."""

from dataclasses import dataclass

from fxwidgets.records.noise import decibels


@dataclass(frozen=True, slots=True)
class Element:
    """An element's two values. Complex numbers are indexed as real pairs."""

    index: tuple[int, ...]
    expected: float
    actual: float


@dataclass(frozen=True, slots=True)
class Difference:
    """The comparison of one value with its reference.

    Attributes:
        name: Which value, such as ``logits`` or ``x (after the call)``.
        close: Whether every element is within ``atol + rtol * |expected|``.
        absolute: The largest absolute error. Infinite if only one side is NaN or
            infinite somewhere, or if there is a ``problem``.
        relative: The largest error relative to a non-zero expected element.
        wrong: How many of the ``size`` elements are out of tolerance.
        problem: Why elements could not be compared, such as different shapes.
        worst: The elements furthest out of tolerance, worst first.
        informative: False if the reference is empty, all NaN or constant, so that
            agreeing with it proves nothing.
        sqnr: The signal-to-quantisation-noise ratio in dB, if the value is judged by
            that. ``close`` then says whether it reaches ``min_sqnr``, and no element
            counts as ``wrong``.
        cosine: The cosine similarity, beside ``sqnr``.
        top1: The share of rows whose largest element is the same, for scores.
    """

    name: str
    close: bool
    absolute: float
    relative: float
    atol: float = 0.0
    rtol: float = 0.0
    wrong: int = 0
    size: int = 0
    problem: str | None = None
    worst: tuple[Element, ...] = ()
    input_set: int = 0
    informative: bool = True
    sqnr: float | None = None
    min_sqnr: float | None = None
    cosine: float | None = None
    top1: float | None = None

    def __str__(self) -> str:
        if self.problem:
            return f"{self.name}: {self.problem}"
        if self.sqnr is not None and self.sqnr != float("inf"):
            short = "" if self.close else f", below the {self.min_sqnr:g} dB required"
            return f"{self.name} has an SQNR of {decibels(self.sqnr)}{short}"
        if self.close:
            return f"{self.name} agrees (largest error {self.absolute:.2g})"
        return (
            f"{self.name} differs in {self.wrong:,} of {self.size:,} elements, "
            f"by up to {self.absolute:.2g}"
        )
