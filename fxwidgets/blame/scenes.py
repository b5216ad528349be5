"""Parts of a model, and the recorded values that let them run without the rest."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import saved_tensors_hooks

from fxwidgets.checking.request import Scene
from fxwidgets.compat.pytrees import unregistered
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.tracing.observing import Forward
from fxwidgets.tracing.specimen import Specimen
from fxwidgets.values.inputs import InputSet, leaf_kind
from fxwidgets.values.nested import (
    copy_leaf,
    mapped,
    size_in_bytes,
    take_apart,
    tensors_in,
)

# Calls of one module that are replayed, of those whose arguments are alike.
MAX_ALIKE_CALLS = 4


class OverBudgetError(Exception):
    """The values that a scene needs would not fit in ``memory_budget``."""


class Replay(NamedTuple):
    """The ``nth`` call of the module at ``path``, made on behalf of ``top``."""

    top: str
    path: str
    nth: int


class Answer(NamedTuple):
    """What the cut module at ``path`` returned, the ``nth`` time during a replay.

    Its value is the result, and the attributes that the call set on the module.
    """

    replay: Replay
    path: str
    nth: int


Slot = Replay | Answer


@dataclass(frozen=True)
class Recording:
    """The arguments of each replay and the value of each answer, by input set.

    Attributes:
        executed: For each top, the modules whose own code runs in the scene.
        classes: Those in the tops' arguments and results that an export cannot open.
    """

    values: Mapping[int, dict[Slot, Any]]
    executed: Mapping[str, set[str]]
    classes: frozenset[str] = frozenset()

    def only(self, tops: Collection[str]) -> "Recording":
        """The part that some of the scene's tops need."""
        return replace(
            self,
            values={
                index: {s: v for s, v in slots.items() if _top(s) in tops}
                for index, slots in self.values.items()
            },
            executed={
                top: paths for top, paths in self.executed.items() if top in tops
            },
        )


def record(
    specimen: Specimen,
    input_sets: Mapping[int, InputSet],
    scene: Scene,
    budget: int,
    *,
    with_grad: bool,
) -> Recording:
    """Run the whole model, and keep the values that ``scene`` needs.

    Args:
        with_grad: Whether to note which values require gradients. Operators such as
            attention choose their kernel, and so their result's strides, by that.

    Raises:
        OverBudgetError: If they take more than ``budget`` bytes.
    """

    def tracked(*args: Any, **kwargs: Any) -> None:
        keep_nothing = saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0))
        with torch.enable_grad(), keep_nothing:
            specimen.model(*args, **kwargs)

    recorder = _Recorder(specimen, scene, budget)
    run = tracked if with_grad and not specimen.needs_grad else specimen.model
    values = {}
    with specimen.observed(recorder.around):
        for index, input_set in input_sets.items():
            values[index] = recorder.begin()
            specimen.call(run, input_set.copy())
    return Recording(values, recorder.executed, frozenset(recorder.classes))


def _top(slot: Slot) -> str:
    return slot.top if isinstance(slot, Replay) else slot.replay.top


@dataclass
class _Context:
    """Inside a top: in a replay, in a cut, or in a call that is not replayed."""

    top: str
    replay: Replay | None = None
    is_cut: bool = False
    answers: Counter[str] = field(default_factory=Counter)


class _Recorder:
    def __init__(self, specimen: Specimen, scene: Scene, budget: int) -> None:
        self.executed: dict[str, set[str]] = {top: set() for top in scene.tops}
        self.classes: set[str] = set()
        self._modules = specimen.paths.modules
        self._weightless = specimen.weightless
        self._cuts = scene.cuts
        self._budget = budget

    def begin(self) -> dict[Slot, Any]:
        self._values: dict[Slot, Any] = {}
        self._calls: Counter[str] = Counter()
        self._alike: Counter[Any] = Counter()
        self._context: _Context | None = None
        return self._values

    def around(self, path: str, forward: Forward, arguments: InputSet) -> Any:
        outer = self._context
        self._context = self._enter(path, arguments, outer)
        self._calls[path] += 1
        attributes = vars(self._modules[path])
        before = dict(attributes) if path in self._cuts else {}
        try:
            result = forward(*arguments.args, **arguments.kwargs)
        finally:
            self._context = outer
        if outer is None and path in self.executed:
            with suppress(RecursionError):
                refused = unregistered((arguments[:], result))
                self.classes.update(type(value).__name__ for value in refused)
        if path in self._cuts and outer and outer.replay:
            written = {
                name: value
                for name, value in attributes.items()
                if before.get(name) is not value and tensors_in(value)
            }
            self._keep(
                Answer(outer.replay, path, outer.answers[path]), (result, written)
            )
            outer.answers[path] += 1
        return result

    def _enter(
        self, path: str, arguments: InputSet, outer: _Context | None
    ) -> _Context | None:
        if outer is None and path not in self.executed:
            return None
        top = outer.top if outer else path
        if path in self._cuts:
            return _Context(top, is_cut=True)
        if outer and not outer.is_cut:
            self.executed[top].update([path] if outer.replay else [])
            return outer
        given = arguments.args, dict(sorted(arguments.kwargs.items()))
        layout, leaves = take_apart(given)
        likeness = path, layout, *map(leaf_kind, leaves)
        self._alike[likeness] += 1
        if self._alike[likeness] > MAX_ALIKE_CALLS:
            return _Context(top)
        replay = Replay(top, path, self._calls[path])
        self._keep(replay, given)
        self.executed[top].add(path)
        return _Context(top, replay)

    def _keep(self, slot: Slot, value: Any) -> None:
        with functions_unobserved(), torch.inference_mode(False):
            self._budget -= size_in_bytes(value)
            if self._budget < 0:
                raise OverBudgetError
            self._values[slot] = mapped(self._copy, value)

    def _copy(self, leaf: Any) -> Any:
        copy = self._weightless.settle(leaf) if self._weightless else copy_leaf(leaf)
        is_tracked = isinstance(leaf, torch.Tensor) and leaf.requires_grad
        return copy.requires_grad_() if is_tracked else copy
