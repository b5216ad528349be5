"""What to export."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from torch import nn

from fxwidgets.tracing.shape_specs import Axes, tensors_of
from fxwidgets.values.inputs import InputSet


@dataclass(frozen=True)
class ExportRequest:
    """What to export: the model with one group of input sets, or a part of it.

    Attributes:
        input_sets: As the program gets them, by their index in the report.
        example: The index of the one to export from.
        axes: Those that must stay dynamic.
        originals: The input sets for eager code, where patches rewrote them.
        widened: The example with no dynamic size below 2, where it has such a size.
        setting: The context in which ``module`` can be called.
        guise: A further context for its eager calls.
    """

    module: nn.Module
    input_sets: Mapping[int, InputSet]
    example: int
    axes: Axes
    dynamic_shapes: Any
    originals: Mapping[int, InputSet] | None = None
    widened: InputSet | None = None
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext
    guise: Callable[[], AbstractContextManager[Any]] = nullcontext

    @staticmethod
    def static(module: nn.Module, example: InputSet, index: int = 0) -> "ExportRequest":
        """A request for one input set, with no dynamic axis."""
        axes: Axes = [()] * len(tensors_of(example))
        return ExportRequest(module, {index: example}, index, axes, None)

    @property
    def sample(self) -> InputSet:
        """The arguments to export from. An exporter may mutate them, so copy them."""
        return self.widened or self.input_sets[self.example]

    @property
    def eager_input_sets(self) -> Mapping[int, InputSet]:
        """The input sets as the unpatched model takes them."""
        return self.originals or self.input_sets
