"""What a run needs to know of a file, whichever format it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fxwidgets.checking.context import RunContext
from fxwidgets.compat.dims import DeclaredDim
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.artifacts.graph import FileGraph

FlatFunction = Callable[[Sequence[Any]], list[Any]]
"""From a value for each of a file's inputs to its outputs."""


@dataclass(frozen=True)
class Port:
    """One input of a file.

    Attributes:
        dtype: ``None`` for a Python number, or if the file does not say.
        shape: A size or a dynamic axis for each axis; ``None`` if it does not say.
        has_only_bounds: Whether its dynamic axes may each be fixed at their bound.
    """

    name: str
    dtype: torch.dtype | None = None
    shape: tuple[int | DeclaredDim, ...] | None = None
    has_only_bounds: bool = False


class Artifact(ABC):
    """A file that has been read, and not yet run. Reading raises if it is damaged.

    Attributes:
        kind: What it is, as in "an ONNX model of opset 18".
        outputs: The names of its outputs, if it has any.
        constants: The arguments that its export specialised on, by name.
        precision: The coarsest floating-point dtype that it is known to compute in.
        versions: Further entries for the report's ``versions``.
        packages: Those that run it, besides torch.
        is_eager: Whether it runs as torch operators.
        is_quantized: Whether it is known to hold quantised operators.
        is_traced: Whether it may hold values that Python read from tensors.
        keeps_input_writes: Whether it writes to its inputs where the model does.
        raw: What ``report.program`` gives.
    """

    kind: str
    inputs: Sequence[Port]
    outputs: Sequence[str] = ()
    constants: Mapping[str, Any] = {}
    precision: torch.dtype = torch.float64
    versions: Mapping[str, str] = {}
    packages: Sequence[str] = ()
    is_eager = False
    is_quantized = False
    is_traced = False
    keeps_input_writes = False
    raw: Any = None

    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process reads the file itself."""
        return type(self), (self.path,)

    @abstractmethod
    def load(self) -> AbstractContextManager[FlatFunction]:
        """A context in which its runtime has loaded it."""

    @abstractmethod
    def define_run_file(self, script: Script) -> None:
        """Define ``run_file(path, inputs)``, which does as a ``FlatFunction`` does."""

    @property
    def graph(self) -> FileGraph | None:
        """Its graph, unless it is compiled."""
        return None

    def failing_nodes(
        self,
        error: BaseException,
        inputs: Mapping[int, Sequence[Any]],
        context: RunContext,
    ) -> list[Culprit]:
        """The culprits of a failed run, with each module as the file spells it."""
        return []

    def why_unsafe(self, inputs: Sequence[Any]) -> str:
        """As ``Program.why_unsafe``."""
        return ""

    def notes(self) -> Iterable[str]:
        """What the verdict should say of its format."""
        return ()

    def reset(self) -> None:
        """Undo what its calls have done to its own state."""
        return


def damaged(path: Path, kind: str, cause: object) -> ValueError:
    """The error for a file that starts as ``kind`` does, and cannot be read."""
    return ValueError(
        f"{path} starts like {kind}, but is truncated or damaged: "
        f"{str(cause).rstrip('.')}. Copy or export it again."
    )
