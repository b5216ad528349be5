"""A loaded AOTInductor package as a ``Program``."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any, Self

from torch.export import ExportedProgram

from fxwidgets.checking.programs import Program
from fxwidgets.compat import aoti
from fxwidgets.eager.shape_specs import tensors_of
from fxwidgets.targets.aoti.worker import Worker
from fxwidgets.values.inputs import InputSet

_UNCHECKED = (
    "The package does not check its inputs. With other dtypes or strides than the "
    "example's, or sizes past a limit, it may give wrong results or crash."
)


class AotiProgram(Program):
    """What ``aoti_load_package`` returns.

    On Linux, one for the CPU runs in a forked process, where any sizes can be tried,
    and ``raw`` is left as it was loaded. Any other runs in this process, and so is
    probed only with sizes that it is known to take.

    Args:
        captured: The program that it was compiled from, if that is known.
    """

    title = "the package"

    def __init__(self, raw: Any, captured: ExportedProgram | None = None) -> None:
        self.raw, self._captured = raw, captured
        self._worker = Worker(aoti.flat_function(raw)) if _can_fork(raw) else None
        self._taken: set[tuple[Any, ...]] = set()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Load a package, which runs its code. The file is not needed afterwards."""
        return cls(aoti.load_package(path))

    @contextmanager
    def load(self) -> Iterator[Callable[..., Any]]:
        if self._worker is None:
            yield self._call_here
            return
        with closing(self._worker):
            yield aoti.with_flat_function(self.raw, self._worker)

    def reset(self) -> None:
        if self._worker:
            self._worker.close()

    def why_unsafe(self, input_set: InputSet) -> str:
        if self._worker or _sizes(input_set) in self._taken:
            return ""
        if self._captured and aoti.meets_guards(self._guarded, *input_set):
            return ""
        return "because the package may then access memory out of bounds"

    def notes(self) -> Sequence[str]:
        return [_UNCHECKED]

    @cached_property
    def _guarded(self) -> Any:
        assert self._captured is not None
        return self._captured.module()

    def _call_here(self, /, *args: Any, **kwargs: Any) -> Any:
        self._taken.add(_sizes(InputSet(args, kwargs)))
        return self.raw(*args, **kwargs)


def _can_fork(package: Any) -> bool:
    """A forked child cannot use a GPU that its parent has, nor macOS's libraries."""
    return sys.platform == "linux" and aoti.is_for_cpu(package)


def _sizes(input_set: InputSet) -> tuple[Any, ...]:
    return tuple(tensor.shape for tensor in tensors_of(input_set))
