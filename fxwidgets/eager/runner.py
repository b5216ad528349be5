"""Running a model repeatably, each time from the state that the user left it in."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import nn

from fxwidgets.compat.modules import named_weights
from fxwidgets.eager.observing import Around, ModulePaths, observed
from fxwidgets.eager.state import Changes, ModelState
from fxwidgets.eager.weightless import WeightlessMode
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import flatten
from fxwidgets.values.randomness import HostRandomState, seeded

_T = TypeVar("_T")


@dataclass
class Checkpoint:
    """The state that a series of calls has reached, so that others can come between.

    Attributes:
        random: The state of ``random`` and NumPy; ``None`` before the first call.
    """

    changes: Changes = field(default_factory=dict)
    random: HostRandomState | None = None


class ModelRunner:
    """Runs a model, or a program made of it, under the same conditions every time.

    Attributes:
        original: The model's state as the user left it.
        state: The state that each run starts from. Patches change it for a while.
        weights: The model's tensors as the user left them, by path.
        input_sets: The user's input sets. Copy one before passing it to a call.
        input_modules: The modules among the inputs, which are not copied with them.
        needs_grad: Whether the model uses autograd itself. If not it runs without,
            since autograd would keep every activation.
        earlier_calls: Input sets to run first, if they change the model's state.
        draws_randomly: Whether a call has drawn from torch's generators.
        own_changes: The places that the model changes itself when it is called.
        own_weights: The paths of the tensors that it replaces itself.
        is_stateful: Whether a call may differ from the one before.
        is_watching: Whether its runs may have a ``TorchFunctionMode`` active.
    """

    def __init__(self, model: nn.Module, input_sets: list[InputSet]) -> None:
        self.model = model
        self.paths = ModulePaths(model)
        given = (leaf for each in input_sets for leaf in flatten(each[:]).leaves)
        self.input_modules = [leaf for leaf in given if isinstance(leaf, nn.Module)]
        self.original = ModelState(model, input_modules=self.input_modules)
        self.state = self.original
        self.weights = named_weights(model)
        # ModelState has already checked whether the model's tensors have data.
        unchecked = [] if self.state.has_data else self.paths.modules.values()
        self.weightless = WeightlessMode.of(unchecked, input_sets)
        if self.weightless:
            input_sets = [self.weightless.convert(each) for each in input_sets]
        self.input_sets = input_sets
        self.needs_grad = False
        self.earlier_calls: Sequence[InputSet] = ()
        self.draws_randomly = False
        self.own_changes: set[Hashable] = set()
        self.own_weights: set[str] = set()
        self.is_stateful = False
        self.is_watching = True
        self._writes_nothing = False  # Whether its run on the input sets showed that.
        self._host_random = HostRandomState()

    @contextmanager
    def fresh(self, state: ModelState | None = None) -> Iterator[None]:
        """Undo afterwards what the block does to the model.

        It restores the state on entry, so that patches which are active stay active.

        Args:
            state: The model's current state, if it has already been captured.
        """
        with self._restoring(state):
            self._catch_up()
            yield

    @contextmanager
    def resumed(self, checkpoint: Checkpoint) -> Iterator[Callable[[], Changes]]:
        """As ``fresh``, but start from ``checkpoint``.

        It yields a function that moves the checkpoint on, and returns its changes.
        """

        def save() -> Changes:
            checkpoint.changes, checkpoint.random = state.changes(), HostRandomState()
            return checkpoint.changes

        with self._restoring() as state:
            for redo in checkpoint.changes.values():
                redo()
            if checkpoint.random is None:
                self._catch_up()
            else:
                checkpoint.random.restore()
            yield save

    @contextmanager
    def altered(self, by: AbstractContextManager[_T]) -> Iterator[_T]:
        """Enter a context that may do anything to the model, and undo that after it.

        Inside, each run starts from the state that the context has made.
        """
        outer = self.state
        outer.writes.back_up()
        with self._restoring(), by as value:
            try:
                self.state = self._nested_state()
                self.state.writes.back_up()
                yield value
            finally:
                self.state = outer

    @contextmanager
    def observed(self, around: Around) -> Iterator[None]:
        """As ``fresh``, and each call of a module goes through ``around``."""
        with self.fresh(), observed(self.paths, around):
            yield

    def run(self, input_set: InputSet) -> Any:
        """Call the model on a copy of an input set."""
        return self.call(self.model, input_set.copy())

    def note_own_changes(self) -> None:
        """Inside ``fresh``, after a call of the model: note what it has changed."""
        self.own_changes |= self.state.changes().keys()
        if self.own_changes:
            old, new = self.weights, named_weights(self.model)
            self.own_weights |= {n for n in old | new if old.get(n) is not new.get(n)}
        self.is_stateful = (
            self.is_stateful
            or bool(self.own_changes)
            or self.state.writes.saw_writes
            or self._host_random.has_moved()
        )
        self._writes_nothing = not self.is_stateful

    def foreign(self, changes: Changes) -> Changes:
        """Those of ``changes`` that no call of the model explains."""
        return {k: redo for k, redo in changes.items() if k not in self.own_changes}

    def stop_watching(self) -> None:
        """Run with no ``TorchFunctionMode`` from now on, at the cost of a full copy."""
        self.state.writes.back_up()
        self.is_watching = False

    def call(
        self, function: Callable[..., Any], arguments: InputSet, *, eager: bool = True
    ) -> Any:
        """Call ``function``, which may mutate ``arguments``, from the fixed seed.

        Args:
            eager: False for compiled code, which would try to compile our modes.
        """
        modes = self._eager_modes(self.state if self.is_watching else None)
        return self._call(function, arguments, modes if eager else nullcontext())

    def call_plainly(
        self, function: Callable[..., Any], given: InputSet
    ) -> tuple[Any, InputSet]:
        """Call eager code as the user would: the result, and the arguments after it.

        Any ``TorchFunctionMode`` turns off torch's fast paths, so this call has none.
        Unless it is known to write to nothing, a watched call goes first and is undone,
        to save the tensors that it writes to.
        """
        is_own = function is self.model and any(given is s for s in self.input_sets)
        if self.is_watching and not (is_own and self._writes_nothing):
            state, random = self._nested_state(), HostRandomState()
            with state.restoring(), suppress(Exception):
                self._call(function, given.copy(), self._eager_modes(state))
            random.restore()
        arguments = given.copy()
        return self._call(function, arguments, self._eager_modes(None)), arguments

    def _call(
        self,
        function: Callable[..., Any],
        arguments: InputSet,
        modes: AbstractContextManager[None],
    ) -> Any:
        with seeded() as random_state, torch.set_grad_enabled(self.needs_grad):
            with modes:
                result = function(*arguments.args, **arguments.kwargs)
            self.draws_randomly |= random_state.has_moved()
            return result

    @contextmanager
    def _eager_modes(self, watched: ModelState | None) -> Iterator[None]:
        writes = watched.writes if watched else nullcontext()
        mode = self.weightless.running() if self.weightless else nullcontext()
        # So that torch.cond and compiled submodules run as plain Python.
        with torch.compiler.set_stance("force_eager"), writes, mode:
            yield

    @contextmanager
    def _restoring(self, state: ModelState | None = None) -> Iterator[ModelState]:
        state = state or ModelState(self.model, self.state.writes, self.input_modules)
        try:
            with state.restoring():
                yield state
        finally:
            self._host_random.restore()

    def _nested_state(self) -> ModelState:
        """The model as it is now, even where it has been written to."""
        return ModelState(self.model, None, self.input_modules, self.state.writes)

    def _catch_up(self) -> None:
        for input_set in self.earlier_calls:
            self.run(input_set)
