"""``record_calls``: the calls that other code makes to a model, as input sets."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from fxwidgets.eager.calls import CallLog
from fxwidgets.eager.models import as_module
from fxwidgets.eager.observing import Around, Forward, ModulePaths, observed
from fxwidgets.eager.tree import EagerTrace
from fxwidgets.records.modules import ModuleTree
from fxwidgets.values.inputs import MAX_INPUT_SETS, InputSet, grouped
from fxwidgets.values.nested import size_in_bytes

MAX_GROWING_CALLS = 32
MAX_BYTES = 1 << 28
MIN_CALLS = 4  # There is room for this many, however large they are.


@dataclass
class RecordedCalls:
    """The calls that a model got inside ``record_calls``.

    Attributes:
        inputs: A copy of each kept call's arguments, as a list for ``explore``.
        tree: What flowed through each submodule in those calls. It is filled when the
            block ends.
        positions: For each of ``inputs``, how many calls came before it.
        dropped: How many calls were not kept, to bound the memory.
    """

    inputs: list[InputSet] = field(default_factory=list)
    tree: ModuleTree = field(default_factory=ModuleTree)
    positions: list[int] = field(default_factory=list)
    dropped: int = 0


class _Sampler:
    """Chooses the calls to keep, so that their total size is linear and bounded.

    A cache grows with each call, so keeping every call would take quadratic memory.
    Of a long series of growing calls it keeps one each time that the size doubles.

    Attributes:
        reasons: Which calls were dropped, each worded to follow "those".
    """

    def __init__(self) -> None:
        self.reasons: dict[str, None] = {}
        self._count = self._total = self._growths = self._last = self._last_kept = 0

    def keeps(self, size: int) -> bool:
        """Whether to keep the next call, whose arguments take ``size`` bytes."""
        if size != self._last:
            self._growths = self._growths + 1 if size > self._last else 1
        self._last = size
        if self._growths > MAX_GROWING_CALLS and size < 2 * self._last_kept:
            reason = "whose arguments keep growing, except when their size has doubled"
        elif self._total + size > MAX_BYTES and self._count >= MIN_CALLS:
            reason = f"that do not fit in {MAX_BYTES >> 20} MB"
        elif self._count >= MAX_INPUT_SETS:
            reason = f"after the first {MAX_INPUT_SETS:,}"
        else:
            self._count, self._total = self._count + 1, self._total + size
            self._last_kept = size
            return True
        self.reasons[reason] = None
        return False


@contextmanager
def record_calls(model: object) -> Iterator[RecordedCalls]:
    """Record the calls that other code, such as ``generate``, makes to a model.

    Calls of a submodule from outside the model's own ``forward`` are left out. So are
    some of a long series, such as the steps of a long generation, with a warning.

    >>> import torch
    >>> model = torch.nn.Linear(4, 4)
    >>> with record_calls(model) as calls:
    ...     _ = model(model(torch.ones(3, 4)))
    >>> len(calls.inputs)
    2
    """
    module = as_module(model)
    if not hasattr(model, "forward"):
        raise TypeError(
            f"record_calls needs the nn.Module itself, not a {type(model).__name__}: "
            "it cannot see calls of anything else."
        )
    paths, log, calls = ModulePaths(module), CallLog(), RecordedCalls()
    sampler = _Sampler()
    inside: Around | None = None  # What the running call of the model goes through.

    def around(path: str, forward: Forward, arguments: InputSet) -> Any:
        nonlocal inside
        if inside is not None:
            return inside(path, forward, arguments)
        if path:
            return _unrecorded(path, forward, arguments)
        if sampler.keeps(size_in_bytes(arguments[:])):
            log.begin(len(calls.inputs))
            calls.positions.append(len(calls.inputs) + calls.dropped)
            calls.inputs.append(_without_defaults(module, arguments.copy()))
            inside = log.around
        else:
            calls.dropped += 1
            inside = _unrecorded
        try:
            return inside(path, forward, arguments)
        finally:
            inside = None

    try:
        with observed(paths, around):
            yield calls
    finally:
        calls.tree = EagerTrace(paths, log.module_calls, grouped(calls.inputs)).tree()
    if calls.dropped:
        warnings.warn(
            f"record_calls kept {len(calls.inputs):,} calls and dropped "
            f"{calls.dropped:,}: those {', and those '.join(sampler.reasons)}. "
            "`positions` says which were kept.",
            stacklevel=3,
        )


def _unrecorded(_: str, forward: Forward, arguments: InputSet) -> Any:
    return forward(*arguments.args, **arguments.kwargs)


def _without_defaults(module: nn.Module, arguments: InputSet) -> InputSet:
    """Drop the ``return_dict`` of ``generate``, if the configuration says the same.

    It lands in ``**kwargs``, and then torch accepts no ``dynamic_shapes`` at all.
    """
    default = getattr(getattr(module, "config", None), "return_dict", None)
    if default is not None and arguments.kwargs.get("return_dict") is default:
        del arguments.kwargs["return_dict"]
    return arguments
