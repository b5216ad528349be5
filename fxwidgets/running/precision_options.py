"""Checking the options ``quantizer``, ``reference`` and ``min_sqnr``."""

import math
from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from fxwidgets.checking.options import Options
from fxwidgets.checking.target import Target
from fxwidgets.eager.models import as_module
from fxwidgets.eager.weightless import WeightlessMode
from fxwidgets.quantization.recipe import checked_recipe
from fxwidgets.values.inputs import InputSet


def with_precision_checked(
    model: nn.Module, input_sets: Sequence[InputSet], options: Options, target: Target
) -> Options:
    """The options, with a ``Recipe`` as the quantizer and a module as the reference."""
    _check_threshold(options)
    models = [model]
    if options.reference is not None:
        options = replace(options, reference=_reference(options.reference))
        models.append(options.reference)
    if options.quantizer is not None:
        if target.int8_quantizer is None:
            raise ValueError(
                f"{target.title} cannot take a graph that PT2E has quantised, so it "
                'has no `quantizer`. Use exporter="fx" or "executorch".'
            )
        recipe = checked_recipe(options.quantizer, target.int8_quantizer)
        options = replace(options, quantizer=recipe)
    needs_data = options.quantizer is not None or options.reference is not None
    modules = [each for root in models for each in root.modules()]
    if needs_data and WeightlessMode.of(modules, [*input_sets]):
        raise ValueError(
            "`quantizer` and `reference` run a model on real values, and a model or "
            "an input here has none. Load the weights."
        )
    return options


def _check_threshold(options: Options) -> None:
    least = options.min_sqnr
    if isinstance(least, bool) or not isinstance(least, int | float | None):
        raise TypeError(f"min_sqnr must be a number of decibels, not {least!r}.")
    if least is not None and not math.isfinite(least):
        raise ValueError(f"min_sqnr must be a finite number of decibels, not {least}.")
    is_by_sqnr = options.quantizer is not None or (
        least is not None and options.reference is None
    )
    if is_by_sqnr and (options.atol, options.rtol) != (None, None):
        raise ValueError(
            "With `quantizer` or `min_sqnr`, results are judged by their SQNR, so "
            "`atol` and `rtol` would have no effect. Set only `min_sqnr`."
        )


def _reference(given: object) -> nn.Module:
    try:
        return as_module(given)
    except TypeError as error:
        raise TypeError(f"reference must be another model. {error}") from None
