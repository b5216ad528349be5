"""Eager runs of the whole model, for an investigation."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, partial
from typing import Any

import torch

from fxwidgets.blame.scenes import Recording, Scene, record
from fxwidgets.checking import patches
from fxwidgets.checking.attempt import Rig
from fxwidgets.checking.results import output_differences
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied


class Eager:
    """Runs the model as much as it can like an export does."""

    def __init__(self, rig: Rig, example: InputSet) -> None:
        self._rig, self._example = rig, example

    @cached_property
    def can_pretend(self) -> bool:
        """Whether the results stay the same if the model is told of an export."""
        if self._rig.specimen.weightless:
            return True  # There are no results to differ.
        with patches.active(self._rig.patches), suppress(Exception):
            plain = self.last_output([self._example])
            with self._rig.target.capture.flags():
                told = self.last_output([self._example])
            return not self.differ(plain, told)
        return False

    def guise(self) -> AbstractContextManager[None]:
        """The context in which eager code takes the ways that it takes in an export.

        Models pass other values around then, such as a mask in place of ``None``. A
        part must get those, and differing from plain eager code there is no fault.
        """
        return self._rig.target.capture.flags() if self.can_pretend else nullcontext()

    def record(self, scene: Scene, input_sets: Mapping[int, InputSet]) -> Recording:
        rig = self._rig
        run = partial(record, rig.specimen, input_sets, scene, rig.memory_budget)
        with self.guise(), patches.active(rig.patches):
            if rig.target.capture.symbolic and torch.is_grad_enabled():
                with suppress(Exception):  # It may run only without autograd.
                    return run(with_grad=True)
            return run(with_grad=False)

    def last_output(self, input_sets: Sequence[InputSet]) -> Any:
        """What the model returns for the last of these, when it gets them in order."""
        specimen = self._rig.specimen
        with specimen.fresh():
            outputs = [specimen.call(specimen.model, s.copy()) for s in input_sets]
            return copied(outputs[-1])

    def differ(self, first: Any, second: Any) -> bool:
        differences = output_differences(first, second, self._rig.tolerance, 0)
        return not all(difference.close for difference in differences)
