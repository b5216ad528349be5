"""Running a model repeatably, each time from the state that the user left it in."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn

from fxwidgets.eager.observing import Around, ModulePaths, observed
from fxwidgets.eager.state import ModelState
from fxwidgets.eager.weightless import WeightlessMode
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import flatten
from fxwidgets.values.randomness import HostRandomState, seeded


class ModelRunner:
    """Runs a model, or a program made of it, under the same conditions every time.

    Attributes:
        input_sets: The user's input sets. Copy one before passing it to a call.
        input_modules: The modules among the inputs, which are not copied with them.
        needs_grad: Whether the model uses autograd itself. If not it runs without,
            since autograd would keep every activation.
        earlier_calls: Input sets to run first, if they change the model's state.
        draws_randomly: Whether a call has drawn from torch's generators.
    """

    def __init__(self, model: nn.Module, input_sets: list[InputSet]) -> None:
        self.model = model
        self.paths = ModulePaths(model)
        given = (leaf for each in input_sets for leaf in flatten(each[:]).leaves)
        self.input_modules = [leaf for leaf in given if isinstance(leaf, nn.Module)]
        self.state = ModelState(model, input_modules=self.input_modules)
        # ModelState has already checked whether the model's tensors have data.
        unchecked = [] if self.state.has_data else self.paths.modules.values()
        self.weightless = WeightlessMode.of(unchecked, input_sets)
        if self.weightless:
            input_sets = [self.weightless.convert(each) for each in input_sets]
        self.input_sets = input_sets
        self.needs_grad = False
        self.earlier_calls: Sequence[InputSet] = ()
        self.draws_randomly = False
        self._host_random = HostRandomState()

    @contextmanager
    def fresh(self, state: ModelState | None = None) -> Iterator[None]:
        """Undo afterwards what the block does to the model.

        It restores the state on entry, so that patches which are active stay active.

        Args:
            state: The model's current state, if it has already been captured.
        """
        state = state or ModelState(self.model, self.state.writes, self.input_modules)
        try:
            with state.restoring():
                for input_set in self.earlier_calls:
                    self.run(input_set)
                yield
        finally:
            self._host_random.restore()

    @contextmanager
    def observed(self, around: Around) -> Iterator[None]:
        """As ``fresh``, and each call of a module goes through ``around``."""
        with self.fresh(), observed(self.paths, around):
            yield

    def run(self, input_set: InputSet) -> Any:
        """Call the model on a copy of an input set."""
        return self.call(self.model, input_set.copy())

    def has_changed(self) -> bool:
        """Inside ``fresh``: whether the next call may differ from the first."""
        return (
            self.state.python_state_changed()
            or bool(self.state.writes.written)
            or self._host_random.has_moved()
        )

    def call(
        self, function: Callable[..., Any], arguments: InputSet, *, eager: bool = True
    ) -> Any:
        """Call ``function``, which may mutate ``arguments``, from the fixed seed.

        Args:
            eager: False for compiled code, which would try to compile our modes.
        """
        with seeded() as random_state, torch.set_grad_enabled(self.needs_grad):
            with self._eager_modes() if eager else nullcontext():
                result = function(*arguments.args, **arguments.kwargs)
            self.draws_randomly |= random_state.has_moved()
            return result

    @contextmanager
    def _eager_modes(self) -> Iterator[None]:
        mode = self.weightless.running() if self.weightless else nullcontext()
        # So that torch.cond and compiled submodules run as plain Python.
        with torch.compiler.set_stance("force_eager"), self.state.writes, mode:
            yield
