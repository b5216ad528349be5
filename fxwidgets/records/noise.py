"""Quantisation noise. Every ratio is a signal-to-quantisation-noise ratio, in dB."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Noise:
    """A module's noise. A ratio is infinite if there is none, and ``None`` if unknown.

    Attributes:
        own: Of its outputs, when it is given the reference's inputs.
        inherited: Of its outputs in the whole model, upstream noise included.
        gain: What the model's worst output gains when it alone is left in float.
        in_float: Whether a fix has left it in float.
    """

    own: float | None = None
    inherited: float | None = None
    gain: float | None = None
    in_float: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class QuantizedTensor:
    """The values of a tensor, beside the integer grid that they are rounded to.

    Attributes:
        name: Worded to start a sentence, such as "Its output" or "Its weight".
        values: The least and the greatest.
        bulk: The same without the outliers.
        grid: The least and the greatest that the integers can stand for.
        step: The distance between two of those.
        sqnr: Of this rounding alone.
    """

    name: str
    values: tuple[float, float]
    bulk: tuple[float, float]
    grid: tuple[float, float]
    step: float
    sqnr: float


def decibels(ratio: float) -> str:
    return "exact" if ratio == float("inf") else f"{ratio:z.1f} dB"
