"""What an exporter is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from torch import nn
from torch.fx import Node

from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.passes.recorder import PIPELINES


class Export(Protocol):
    """Makes a program. The built-in exporters and the user's own look alike.

    It returns an ``ExportedProgram``, an ``ONNXProgram``, an ``onnx.ModelProto`` or
    a callable.
    """

    def __call__(
        self,
        module: nn.Module,
        args: tuple[Any, ...],
        *,
        kwargs: dict[str, Any],
        dynamic_shapes: Any,
        **exporter_kwargs: Any,
    ) -> Any: ...


@dataclass(frozen=True)
class Exporter:
    """An ``Export``, and what the rest of the run must know about it.

    Attributes:
        title: What to call it in a sentence.
        capture: How it reads the model: ``export`` is ``torch.export``, ``trace`` runs
            it on real values, ``compile`` compiles it on the first call. For the
            user's own it is ``unknown``.
        pipelines: Those whose passes are recorded. Watching one imports it.
        packages: What it needs besides torch, all from the ``onnx`` extra.
        accepts: Gives the function whose keywords are its ``exporter_kwargs``.
        script: A reproducer's lines that export ``module``, and set ``exported`` to
            something that takes the same arguments.
    """

    name: str
    title: str
    export: Export
    capture: Literal["export", "trace", "compile", "unknown"]
    pipelines: tuple[str, ...] = PIPELINES
    packages: tuple[str, ...] = ()
    accepts: Callable[[], Callable[..., Any]] | None = None
    script: Callable[[Script, Mapping[str, Any]], str] = lambda script, options: ""
    advice: Callable[[Fault, Node | None], str | None] = lambda fault, node: None
