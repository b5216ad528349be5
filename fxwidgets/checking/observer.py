"""Collecting guards, warnings and the captured program while an exporter runs."""

import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import torch

from fxwidgets.compat.capture import exports_a_pattern, helper_lines_kept
from fxwidgets.compat.errors import running_node
from fxwidgets.compat.fx_nodes import node_location, node_module, operator_name
from fxwidgets.compat.patching import patched
from fxwidgets.compat.symbols import Formula, guard_origin, guards_reported
from fxwidgets.eager.observing import Around, ModulePaths, observed
from fxwidgets.eager.places import Place, place_of_frame
from fxwidgets.eager.symbolic import SymbolicLog

MAX_OBSERVATIONS = 5_000


@dataclass(frozen=True)
class Guard:
    """A condition on sizes that the exported program assumes.

    Attributes:
        sizes: Each symbol's size in the example.
        is_direct: Whether the user's own code caused it, as opposed to an operator.
        is_branch: Whether it was evaluated as a truth value, as by an ``if``.
        operator: That of the node which was being lowered, if one was.
    """

    condition: Formula
    sizes: dict[str, int]
    place: Place
    is_direct: bool
    is_branch: bool
    operator: str | None = None


@dataclass(frozen=True)
class TracerWarning:
    """A warning that TorchScript's tracer has turned a value into a constant."""

    message: str
    place: Place


class ExportObserver:
    """Evidence from one export.

    Attributes:
        lowering_guards: Those added later, while the graph was traced again.
        captured: What ``torch.export`` last returned, before any decomposition.
        captures: How often it was called. ONNX's exporter retries in other ways.
    """

    def __init__(self, paths: ModulePaths) -> None:
        self.guards: list[Guard] = []
        self.lowering_guards: list[Guard] = []
        self.warnings: list[TracerWarning] = []
        self.symbolic = SymbolicLog()
        self.captured: torch.export.ExportedProgram | None = None
        self.captures = 0
        self._paths = paths

    @contextmanager
    def observing(self, *, calls: bool, inner: Around | None = None) -> Iterator[None]:
        """Observe an export, and also each module's ``forward`` if ``calls`` is set.

        Args:
            inner: Makes each of those calls, so it may replace the result.
        """
        with ExitStack() as stack:
            stack.enter_context(guards_reported(self._note_guard))
            stack.enter_context(helper_lines_kept())
            stack.enter_context(patched(torch.export, "export", self._keeping_program))
            stack.enter_context(patched(warnings, "showwarning", self._noting_warnings))
            if calls:
                around = partial(self.symbolic.around, inner=inner)
                stack.enter_context(observed(self._paths, around))
            yield

    @contextmanager
    def off_the_record(self) -> Iterator[None]:
        """Forget afterwards what is observed in the block."""
        guards, lowering_guards = [*self.guards], [*self.lowering_guards]
        shapes, nodes = dict(self.symbolic.shapes), dict(self.symbolic.nodes)
        try:
            yield
        finally:
            self.guards, self.lowering_guards = guards, lowering_guards
            self.symbolic.shapes, self.symbolic.nodes = shapes, nodes

    def _keeping_program(self, export: Callable[..., Any]) -> Callable[..., Any]:
        def keeping(*args: Any, **kwargs: Any) -> Any:
            if exports_a_pattern(sys._getframe(1)):
                return export(*args, **kwargs)
            self.captures += 1
            self.captured = export(*args, **kwargs)
            return self.captured

        return keeping

    def _noting_warnings(self, show: Callable[..., None]) -> Callable[..., None]:
        def noting(message: Any, category: type[Warning], *rest: Any) -> None:
            from_tracer = category.__name__ == "TracerWarning"
            if from_tracer and len(self.warnings) < MAX_OBSERVATIONS:
                place = place_of_frame(sys._getframe(), self._paths)
                self.warnings += [TracerWarning(str(message), place)] if place else []
            show(message, category, *rest)

        return noting

    def _note_guard(
        self, condition: Formula, sizes: dict[str, int], at: FrameType
    ) -> None:
        if len(self.guards) + len(self.lowering_guards) >= MAX_OBSERVATIONS:
            return
        if place := place_of_frame(at, self._paths):
            self.guards.append(Guard(condition, sizes, place, *guard_origin(at)))
            return
        node = running_node([frame for frame, _ in traceback.walk_stack(at)][::-1])
        if node and (path := node_module(node)) in self._paths.modules:
            place = Place((path,), path, node_location(node))
            guard = Guard(condition, sizes, place, False, False, operator_name(node))
            self.lowering_guards.append(guard)
