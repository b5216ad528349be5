"""Recording the values that let part of a model run without the rest."""

from collections import Counter
from collections.abc import Collection, Mapping, Set
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from fxwidgets.blame.constants import ConstantTracker
from fxwidgets.checking.request import ModulePlan
from fxwidgets.compat.pytrees import unregistered
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.eager.observing import Forward
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.values.inputs import InputSet, leaf_kind
from fxwidgets.values.nested import (
    copy_leaf,
    flatten,
    mapped,
    size_in_bytes,
    tensors_in,
)

# How many calls of one module are replayed for each structure of arguments.
MAX_ALIKE_CALLS = 4


class OverBudgetError(Exception):
    """The values that a plan needs would not fit in ``memory_budget``."""


class ReplayedCall(NamedTuple):
    """The ``nth`` call of the module at ``path``, made inside ``root``."""

    root: str
    path: str
    nth: int


class StubbedCall(NamedTuple):
    """The ``nth`` call of the stubbed module at ``path`` during a replayed call.

    Its value is the result, and the attributes that the call set on the module.
    """

    replay: ReplayedCall
    path: str
    nth: int

    @property
    def root(self) -> str:
        return self.replay.root


RecordedCall = ReplayedCall | StubbedCall


@dataclass(frozen=True)
class RecordedValues:
    """Each replayed call's arguments and each stubbed call's value, by input set.

    Attributes:
        executed: For each root, the modules whose own code runs in the harness.
        classes: Those in the roots' arguments and results that are not pytrees.
        constants: The ``id`` of each scalar tensor made from Python numbers alone.
    """

    values: Mapping[int, dict[RecordedCall, Any]]
    executed: Mapping[str, set[str]]
    classes: Set[str] = frozenset()
    constants: Set[int] = frozenset()

    def only(self, roots: Collection[str]) -> "RecordedValues":
        """The values that just these roots need."""
        values = {
            index: {call: v for call, v in calls.items() if call.root in roots}
            for index, calls in self.values.items()
        }
        executed = {r: paths for r, paths in self.executed.items() if r in roots}
        return replace(self, values=values, executed=executed)


@dataclass
class _Scope:
    """Where a root is running: in a replayed call, in a stub, or in neither."""

    root: str
    replay: ReplayedCall | None = None
    is_stubbed: bool = False
    stub_calls: Counter[str] = field(default_factory=Counter)


class ValueRecorder:
    """Observes the model's calls, and keeps up to ``budget`` bytes for a plan."""

    def __init__(self, runner: ModelRunner, plan: ModulePlan, budget: int) -> None:
        self.executed: dict[str, set[str]] = {root: set() for root in plan.roots}
        self.classes: set[str] = set()
        self.constants: set[int] = set()
        self._modules = runner.paths.modules
        self._weightless = runner.weightless
        self._stubs = plan.stubs
        self._budget = budget
        # A stub cuts the flow of constants. Some models run only with no mode active.
        self._tracks = bool(plan.stubs) and runner.is_watching

    def begin(self) -> dict[RecordedCall, Any]:
        self._values: dict[RecordedCall, Any] = {}
        self._calls: Counter[str] = Counter()
        self._alike: Counter[Any] = Counter()
        self._scope: _Scope | None = None
        self._tracker = ConstantTracker()
        return self._values

    def around(self, path: str, forward: Forward, arguments: InputSet) -> Any:
        outer = self._scope
        self._scope = self._enter(path, arguments)
        self._calls[path] += 1
        attributes = vars(self._modules[path])
        before = dict(attributes) if path in self._stubs else {}
        try:
            with self._tracker if self._tracks and not path else nullcontext():
                result = forward(*arguments.args, **arguments.kwargs)
        finally:
            self._scope = outer
        if outer is None and path in self.executed:
            with suppress(RecursionError):
                refused = unregistered((arguments[:], result))
                self.classes.update(type(value).__name__ for value in refused)
        if path in self._stubs and outer and outer.replay:
            written = {
                name: value
                for name, value in attributes.items()
                if before.get(name) is not value and tensors_in(value)
            }
            call = StubbedCall(outer.replay, path, outer.stub_calls[path])
            self._keep(call, (result, written))
            outer.stub_calls[path] += 1
        return result

    def _enter(self, path: str, arguments: InputSet) -> _Scope | None:
        outer = self._scope
        if outer is None and path not in self.executed:
            return None
        root = outer.root if outer else path
        if path in self._stubs:
            return _Scope(root, is_stubbed=True)
        if outer and not outer.is_stubbed:
            self.executed[root].update([path] if outer.replay else [])
            return outer
        given = arguments.args, dict(sorted(arguments.kwargs.items()))
        layout, leaves = flatten(given)
        structure = path, layout, *map(leaf_kind, leaves)
        self._alike[structure] += 1
        if self._alike[structure] > MAX_ALIKE_CALLS:
            return _Scope(root)
        replay = ReplayedCall(root, path, self._calls[path])
        self._keep(replay, given)
        self.executed[root].add(path)
        return _Scope(root, replay)

    def _keep(self, call: RecordedCall, value: Any) -> None:
        with functions_unobserved(), torch.inference_mode(False):
            self._budget -= size_in_bytes(value)
            if self._budget < 0:
                raise OverBudgetError
            self._values[call] = mapped(self._copy, value)

    def _copy(self, leaf: Any) -> Any:
        copy = (
            self._weightless.export_copy(leaf) if self._weightless else copy_leaf(leaf)
        )
        if isinstance(leaf, torch.Tensor) and self._tracker.is_constant(leaf):
            self.constants.add(id(copy))
        is_tracked = isinstance(leaf, torch.Tensor) and leaf.requires_grad
        return copy.requires_grad_() if is_tracked else copy
