"""What to export."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from torch import nn

from fxwidgets.tracing.shape_specs import Axes
from fxwidgets.values.inputs import InputSet


@dataclass(frozen=True)
class Trial:
    """What to export: the model with one group of input sets, or a part of it.

    Attributes:
        input_sets: As the program gets them, by their index in the report.
        example: The index of the one to export from.
        axes: Those that must stay dynamic.
        originals: The input sets for eager code, where patches rewrote them.
        setting: The context in which ``module`` can be called.
        guise: A further context for its eager calls.
    """

    module: nn.Module
    input_sets: Mapping[int, InputSet]
    example: int
    axes: Axes
    dynamic_shapes: Any
    originals: Mapping[int, InputSet] | None = None
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext
    guise: Callable[[], AbstractContextManager[Any]] = nullcontext
