"""Checking the options of a run that compares the model with an existing file."""

from dataclasses import fields

from torch import nn

from fxwidgets.checking.options import Options
from fxwidgets.checking.target import Target
from fxwidgets.eager.weightless import WeightlessMode
from fxwidgets.targets import registry
from fxwidgets.values.inputs import InputSet

_FOR_AN_EXPORT = (
    *("exporter", "exporter_kwargs", "dynamic_shapes"),
    *("passes", "patches", "quantizer"),
)


def artifact_target(
    model: nn.Module, input_sets: list[InputSet], options: Options
) -> Target:
    """The target that loads the file, once it is known to take the input sets."""
    defaults = Options()
    for name in (each.name for each in fields(Options) if each.name in _FOR_AN_EXPORT):
        if getattr(options, name) != getattr(defaults, name):
            raise TypeError(
                f"`{name}` says how to export, and with `artifact` nothing is "
                "exported: the file is checked as it is. Leave out one of the two."
            )
    if WeightlessMode.of(model.modules(), input_sets):
        raise ValueError(
            "artifact compares the file's results with the model's, and this model or "
            "its inputs have no values. Load the weights."
        )
    target = registry.target_for_file(options.artifact)
    target.check_inputs(model, input_sets)
    return target
