"""Recording the calls of the culprits and their callers, for their reproducers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.request import InputSets
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.eager.observing import Forward
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.modules import is_within
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copy_leaf, has_data, mapped

MAX_CALLS = 8


@dataclass
class ScopeCall:
    """One call of a module.

    Attributes:
        is_in_other_mode: Whether a caller had changed autocast or the grad mode.
        attributes: The tensors that it stored on its module.
        inner: The calls of culprits that it led to.
    """

    path: str
    given: InputSet
    is_in_other_mode: bool
    output: Any = None
    attributes: dict[str, torch.Tensor] = field(default_factory=dict)
    inner: list["ScopeCall"] = field(default_factory=list)

    def arguments(self, stubs: Sequence[str]) -> InputSet:
        """Its arguments; with ``stubs``, as a script's ``Stubbed`` takes them."""
        if not stubs:
            return self.given
        results = [
            [(call.output, call.attributes) for call in self.inner if call.path == stub]
            for stub in stubs
        ]
        args, kwargs = self.given
        return InputSet((args, dict(sorted(kwargs.items())), results), {})


class ScopeCalls:
    """The calls on these input sets, as the export makes them.

    Args:
        room: The bytes to spend on copies. Past that the tensors themselves are held,
            which the model may go on to overwrite.
    """

    def __init__(
        self,
        context: RunContext,
        culprits: Sequence[Culprit],
        input_sets: InputSets,
        room: int,
    ) -> None:
        self.input_sets, self._context, self._room = input_sets, context, room
        self._blamed = {c.module for c in culprits if c.module and not c.pass_name}
        self._callers: dict[str, str] = {}
        for call in context.eager_run.trace.module_calls:
            if call.caller and call.caller.path != call.path:
                self._callers.setdefault(call.path, call.caller.path)
        self._wanted = {path for found in culprits for path in self.callers(found)}
        self._calls: dict[str, dict[int, list[ScopeCall]]] = defaultdict(dict)
        if not self._blamed and len(culprits) == 1:
            return
        is_eager = culprits[0].kind == Kind.EAGER_ERROR
        if is_eager or not self._record(context.target.capture.flags(), patched=True):
            self._record(nullcontext(), patched=not is_eager)

    def caller(self, path: str) -> str:
        """The module that calls it, or else the one that holds it."""
        return self._callers.get(path, path.rpartition(".")[0])

    def callers(self, found: Culprit) -> Iterator[str]:
        """The culprit's module and those that call it, ending with the model."""
        path, seen = "" if found.pass_name else found.module or "", {""}
        while path not in seen:
            yield path
            seen.add(path)
            path = self.caller(path)
        yield ""

    def of(self, path: str) -> dict[int, list[ScopeCall]]:
        """A module's calls, by input set."""
        return self._calls[path]

    def all_of(self, path: str) -> list[ScopeCall]:
        return [call for calls in self._calls[path].values() for call in calls]

    def _record(self, flags: AbstractContextManager[Any], *, patched: bool) -> bool:
        """Run the model, and say whether it ran through."""
        context, runner = self._context, self._context.runner
        running: list[ScopeCall] = []
        modes: list[object] = []
        self._calls.clear()

        def around(path: str, forward: Forward, arguments: InputSet) -> Any:
            modes[:] = modes or [_modes()]
            if path not in self._wanted:
                return forward(*arguments.args, **arguments.kwargs)
            given = InputSet(*self._kept(arguments[:]))
            call = ScopeCall(path, given, _modes() != modes[0])
            calls = self._calls[path].setdefault(index, [])
            # The last call stays, since that is the one that raised, if any did.
            calls[MAX_CALLS - 1 :] = [call]
            for outer in running:
                if path in self._blamed and is_within(path, outer.path):
                    outer.inner.append(call)
            state = vars(context.modules[path])
            before = dict(state)
            running.append(call)
            try:
                output = forward(*arguments.args, **arguments.kwargs)
            finally:
                running.pop()
            stored = {k: v for k, v in state.items() if v is not before.get(k)}
            tensors = {k: v for k, v in stored.items() if isinstance(v, torch.Tensor)}
            call.output, call.attributes = self._kept((output, tensors))
            return output

        patches = context.patched() if patched else nullcontext()
        with suppress(Exception, SystemExit), patches, runner.observed(around), flags:
            for index in self.input_sets:
                runner.run(self.input_sets[index])
            return True
        return False

    def _kept(self, value: Any) -> Any:
        def kept(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor):
                return copy_leaf(leaf)
            if not has_data(leaf):
                return self._context.runner.weightless.export_copy(leaf)  # type: ignore[union-attr]
            self._room -= leaf.numel() * leaf.element_size()
            return copy_leaf(leaf) if self._room > 0 else leaf.detach()

        with functions_unobserved():
            return mapped(kept, value)


def _modes() -> tuple[bool, ...]:
    devices = "cpu", "cuda"
    return torch.is_grad_enabled(), *map(torch.is_autocast_enabled, devices)
