"""Running a module eagerly with its sizes as tensors, as TorchScript's tracer does.

If that alone changes what it does, the fault is not in any operator's translation.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fxwidgets.blame.constructs import Construct
from fxwidgets.blame.line_traces import READS, Line
from fxwidgets.blame.module_search import ModuleSearch
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.diagnostics import root_cause
from fxwidgets.eager.observing import Forward
from fxwidgets.faults import catalogue
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import tensors_in
from fxwidgets.values.writes import write_targets

_SIZE_READERS = (torch.Tensor.size, torch.Tensor.numel, torch.Tensor.shape.__get__)  # type: ignore[attr-defined]


def size_as_tensor(
    search: ModuleSearch, path: str, error: BaseException | None
) -> Construct | None:
    """The fault, if such sizes give the module's ``error``, or different results."""
    mode, given = _SizesAsTensors(path), [search.request.example_inputs]
    with search.context.patched(), search.eager.export_flags():
        expected = search.eager.last_output(given)
        if search.eager.differ(expected, search.eager.last_output(given)):
            return None  # It differs whatever its sizes are.
        try:
            with search.runner.observed(mode.around):
                actual = search.eager.last_output(given)
        except Exception as raised:
            is_same = error is not None and repr(raised) == repr(root_cause(error))
            return Construct(catalogue.SIZE_AS_TENSOR, None) if is_same else None
    if not search.eager.differ(expected, actual):
        return None
    if mode.write:
        return Construct(catalogue.SIZE_WRITTEN_IN_PLACE, mode.write)
    return Construct(catalogue.SIZE_AS_TENSOR, None)


def frozen_size(search: ModuleSearch, path: str, line: Line | None) -> Construct | None:
    """A size that Python reads, and that differs between input sets.

    A builtin such as ``min`` can do that with no branch that a line trace would show.

    Args:
        line: The only one on which to count a read as a number, since torch makes such
            reads of an operator's arguments too.
    """
    reads = []
    with search.context.patched(), search.eager.export_flags(), suppress(Exception):
        for input_set in search.request.input_sets.values():
            with search.runner.observed((mode := _SizesAsTensors(path)).around):
                search.eager.last_output([input_set])
            reads.append(mode.reads)
    for (at, name, value), *others in zip(*reads, strict=False):
        if any(other[2] != value for other in others):
            if name == "__bool__":
                return Construct(catalogue.SIZE_BRANCH, at)
            if at == line:
                return Construct(catalogue.SPECIALISED, at)
    return None


class _SizesAsTensors(TorchFunctionMode):
    """Acts on the user's code in the calls of one module.

    Attributes:
        write: The first line that updates a size in place.
        reads: Each read of a size into Python: its line, its method and the value.
    """

    def __init__(self, path: str) -> None:
        super().__init__()
        self.write: Line | None = None
        self.reads: list[tuple[Line, str, object]] = []
        self._path = path
        self._sizes: dict[int, torch.Tensor] = {}

    def around(self, path: str, forward: Forward, arguments: InputSet) -> Any:
        if path != self._path:
            return forward(*arguments.args, **arguments.kwargs)
        with self:
            return forward(*arguments.args, **arguments.kwargs)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, caller = func(*args, **kwargs or {}), sys._getframe(1)
        if not is_user_file(caller.f_code.co_filename):
            return result
        line = caller.f_code.co_filename, caller.f_lineno
        written = write_targets(func, args, kwargs or {})
        if self.write is None and any(id(each) in self._sizes for each in written):
            self.write = line
        if (given := tensors_in(args)) and all(id(t) in self._sizes for t in given):
            self._sizes |= {id(t): t for t in tensors_in(result) if not t.dim()}
            if (name := getattr(func, "__name__", "")) in READS:
                self.reads.append((line, name, result))
        if func not in _SIZE_READERS:
            return result
        is_one = isinstance(result, int)
        return self._tensor(result) if is_one else (*map(self._tensor, result),)

    def _tensor(self, size: int) -> torch.Tensor:
        tensor = torch.tensor(size)
        self._sizes[id(tensor)] = tensor
        return tensor
