"""Seeing what ``torch.compile`` compiles, with its options left to torch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.fx import GraphModule

from fxwidgets.compat.capture import dynamo_frames
from fxwidgets.compat.patching import patched

MARK_DYNAMIC = "torch._dynamo.maybe_mark_dynamic"

Compiled = Callable[..., Any]
OnGraph = Callable[[GraphModule, Compiled], Compiled]
"""Takes a graph and what the back end made of it, and returns what Dynamo is to run."""


def _observed(backend: Any, on_graph: OnGraph) -> Callable[..., Compiled]:
    """A new function each time, so that no code from an earlier run is reused."""

    def observed(graph: GraphModule, inputs: Any, **options: Any) -> Compiled:
        return on_graph(graph, backend(graph, inputs, **options))

    for name in ("compiler_name", "get_compiler_config", "reset"):  # Dynamo reads them.
        if hasattr(backend, name):
            setattr(observed, name, getattr(backend, name))
    return observed


def compile_observed(
    model: Callable[..., Any], options: Mapping[str, Any], on_graph: OnGraph
) -> Compiled:
    """``torch.compile(model, **options)``, with each graph sent to ``on_graph``."""

    def wrap(optimize: Callable[..., Any]) -> Callable[..., Any]:
        return lambda backend, **rest: optimize(
            backend=_observed(backend, on_graph), **rest
        )

    with patched(torch._dynamo, "optimize", wrap):
        compiled: Compiled = torch.compile(model, **options)
    return compiled


class SeenSizes:
    """The sizes that Dynamo has seen of each function's inputs, for one program.

    Dynamo keeps them for the whole process, and makes dynamic any that has changed. A
    run's verdict would then depend on the runs before it.
    """

    def __init__(self) -> None:
        from torch._dynamo import pgo

        self._module = pgo
        self._state: defaultdict[Any, Any] = defaultdict(pgo.CodeState)

    def in_use(self) -> AbstractContextManager[Any]:
        return patched(self._module, "_CODE_STATE", lambda _: self._state)


@contextmanager
def graph_breaks_reported(
    report: Callable[[str, list[tuple[str, int]]], None],
) -> Iterator[None]:
    """Call ``report(reason, stack of files and lines)`` at each graph break."""
    from torch._dynamo.symbolic_convert import InstructionTranslatorBase

    def wrap(log: Callable[..., None]) -> Callable[..., None]:
        def logged(tracer: Any, code_options: Any, reason: str, exc: Any) -> None:
            first_line = str(getattr(exc, "msg", reason)).strip().partition("\n")[0]
            report(first_line, dynamo_frames(exc) or dynamo_frames())
            log(tracer, code_options, reason, exc)

        return logged

    with patched(InstructionTranslatorBase, "log_graph_break", wrap):
        yield


def mark_dynamic(tensor: torch.Tensor, axes: tuple[int, ...]) -> None:
    """Have ``torch.compile`` treat these axes as dynamic from the first call."""
    torch._dynamo.maybe_mark_dynamic(tensor, list(axes))


def marks_of(tensor: torch.Tensor) -> dict[str, Any]:
    """The attributes that ``mark_dynamic`` and its like have put on a tensor."""
    return {name: mark for name, mark in vars(tensor).items() if "_dynamo_" in name}
