"""The eager runs of the whole model that the module search needs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import Any

import torch
from torch.autograd.graph import saved_tensors_hooks

from fxwidgets.blame.recording import RecordedValues, ValueRecorder
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.request import ExportRequest, InputSets, ModulePlan
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied
from fxwidgets.values.results import output_differences


class EagerRuns:
    """Runs the model eagerly, in conditions as close as possible to the export's."""

    def __init__(self, context: RunContext, request: ExportRequest) -> None:
        self.context, self.request = context, request

    @cached_property
    def ignores_export_flags(self) -> bool:
        """Whether the results are the same when ``is_exporting()`` is true."""
        if self.context.runner.weightless:
            return True  # There are no results to differ.
        with self.context.patched(), suppress(Exception):
            plain = self.last_output([self.request.example_inputs])
            with self.context.target.capture.flags():
                flagged = self.last_output([self.request.example_inputs])
            return not self.differ(plain, flagged)
        return False

    def export_flags(self) -> AbstractContextManager[None]:
        """A context in which eager code takes the branches that it takes in an export.

        Models then pass different values around, such as a mask in place of ``None``.
        A submodule must be given those, and that difference is not a fault.
        """
        flags = self.context.target.capture.flags
        return flags() if self.ignores_export_flags else nullcontext()

    def record(self, plan: ModulePlan, input_sets: InputSets) -> RecordedValues:
        """The values that ``plan`` needs. Raises ``OverBudgetError`` if too large."""
        context, runner = self.context, self.context.runner

        def record_with(model: Callable[..., Any]) -> RecordedValues:
            recorder = ValueRecorder(runner, plan, context.options.memory_budget)
            values = {}
            with runner.observed(recorder.around):
                for index, input_set in input_sets.items():
                    values[index] = recorder.begin()
                    runner.call(model, input_set.copy())
            found = recorder.executed, recorder.classes, recorder.constants
            return RecordedValues(values, *found)

        # Operators such as attention choose their kernel, and so their result's
        # strides, by which values require gradients.
        def with_grad(*args: Any, **kwargs: Any) -> None:
            keep_nothing = saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0))
            with torch.enable_grad(), keep_nothing:
                runner.model(*args, **kwargs)

        with self.export_flags(), context.patched():
            if context.target.capture.symbolic and torch.is_grad_enabled():
                with suppress(Exception):  # It may run only without autograd.
                    return record_with(runner.model if runner.needs_grad else with_grad)
            return record_with(runner.model)

    def last_output(self, input_sets: Sequence[InputSet]) -> Any:
        """Call the model on each input set in order, and return the last output."""
        runner = self.context.runner
        with runner.fresh():
            outputs = [runner.run(s) for s in input_sets]
            return copied(outputs[-1])

    def differ(self, first: Any, second: Any) -> bool:
        differences = output_differences(first, second, self.context.tolerance, 0)
        return not all(difference.close for difference in differences)
