"""Eager runs of the whole model, for an investigation."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, partial
from typing import Any

import torch

from fxwidgets.blame.recording import RecordedValues, record
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.request import ModulePlan
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied
from fxwidgets.values.results import output_differences


class EagerRuns:
    """Runs the model as much as it can like an export does."""

    def __init__(self, context: RunContext, example: InputSet) -> None:
        self._context, self._example = context, example

    @cached_property
    def can_pretend(self) -> bool:
        """Whether the results stay the same if the model is told of an export."""
        if self._context.runner.weightless:
            return True  # There are no results to differ.
        with self._context.patched(), suppress(Exception):
            plain = self.last_output([self._example])
            with self._context.target.capture.flags():
                told = self.last_output([self._example])
            return not self.differ(plain, told)
        return False

    def export_flags(self) -> AbstractContextManager[None]:
        """The context in which eager code takes the ways that it takes in an export.

        Models pass other values around then, such as a mask in place of ``None``. A
        part must get those, and differing from plain eager code there is no fault.
        """
        return (
            self._context.target.capture.flags() if self.can_pretend else nullcontext()
        )

    def record(
        self, plan: ModulePlan, input_sets: Mapping[int, InputSet]
    ) -> RecordedValues:
        context = self._context
        run = partial(
            record, context.runner, input_sets, plan, context.options.memory_budget
        )
        with self.export_flags(), context.patched():
            if context.target.capture.symbolic and torch.is_grad_enabled():
                with suppress(Exception):  # It may run only without autograd.
                    return run(with_grad=True)
            return run(with_grad=False)

    def last_output(self, input_sets: Sequence[InputSet]) -> Any:
        """What the model returns for the last of these, when it gets them in order."""
        runner = self._context.runner
        with runner.fresh():
            outputs = [runner.run(s) for s in input_sets]
            return copied(outputs[-1])

    def differ(self, first: Any, second: Any) -> bool:
        differences = output_differences(first, second, self._context.tolerance, 0)
        return not all(difference.close for difference in differences)
