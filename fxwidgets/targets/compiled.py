"""What ``torch.compile`` made of a model, and how much of the model that is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.fx import GraphModule

from fxwidgets.checking.programs import CallableProgram
from fxwidgets.compat.compiling import (
    Compiled,
    SeenSizes,
    compile_observed,
    graph_breaks_reported,
)
from fxwidgets.compat.stacks import excerpt, user_location
from fxwidgets.eager.observing import ModulePaths
from fxwidgets.eager.places import place_of_lines
from fxwidgets.records.limits import Effect, Limit
from fxwidgets.records.notation import counted

MAX_LISTED_BREAKS = 3


class CompiledProgram(CallableProgram):
    """It compiles as it is called, and runs in eager mode what Dynamo cannot trace."""

    def __init__(self, module: nn.Module, options: Mapping[str, Any]) -> None:
        self._module = module
        self._operators: list[int] = []  # In each graph.
        self._breaks: dict[Any, tuple[str, list[tuple[str, int]]]] = {}
        self._graph_runs = 0
        self._seen_sizes = SeenSizes()
        self._calls: list[tuple[int, int]] = []  # The graphs that each made, and ran.
        super().__init__(compile_observed(module, options, self._counted))

    @contextmanager
    def load(self) -> Iterator[Callable[..., Any]]:
        yield self.call

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        made, ran = len(self._operators), self._graph_runs
        with self._seen_sizes.in_use(), graph_breaks_reported(self._note_break):
            result = self._function(*args, **kwargs)
        self._calls.append((len(self._operators) - made, self._graph_runs - ran))
        return result

    def notes(self) -> Sequence[str]:
        if not self._operators:
            return []
        first, *later = (made for made, _ in self._calls)
        operators = counted(sum(self._operators[:first]), "operator")
        graphs = counted(first, "graph")
        notes = [f"Compiled: {graphs} with {operators}, and {self._listed_breaks()}."]
        if again := sum(map(bool, later)):
            notes.append(f"It recompiled for {counted(again, 'other input set')}.")
        return notes

    def limits(self, options: Mapping[str, Any]) -> Sequence[Limit]:
        if all(ran for _, ran in self._calls):
            return []
        if self._operators:
            text = "Some inputs run in eager mode, with no compiled code"
            evidence = "A call ran no graph, as happens past the `recompile_limit`."
            return [Limit(text=text, effect=Effect.UNCHECKED, evidence=evidence)]
        reason, stack = next(iter(self._breaks.values()), ("", []))
        place = place_of_lines(stack, ModulePaths(self._module))
        at = user_location(stack)
        return [
            Limit(
                text="Nothing was compiled: the whole model runs in eager mode",
                effect=Effect.UNCHECKED,
                module=place.modules[0] if place and len(place.modules) == 1 else None,
                file=at.file if at else None,
                line=at.line if at else None,
                excerpt=excerpt(at.file, at.line) if at else None,
                evidence="The back end got no graph, so eager was compared with eager."
                + (f" Graph break: {reason.rstrip('.')}." if reason else ""),
            )
        ]

    def _counted(self, graph: GraphModule, compiled: Compiled) -> Compiled:
        def run(*args: Any) -> Any:
            self._graph_runs += 1
            return compiled(*args)

        if not callable(compiled):
            return compiled  # Dynamo has an error for it.
        self._operators.append(sum(n.op.startswith("call") for n in graph.graph.nodes))
        return run

    def _note_break(self, reason: str, stack: list[tuple[str, int]]) -> None:
        """One break is met again by each frame around it, and by each recompilation."""
        self._breaks.setdefault(stack[-1] if stack else reason, (reason, stack))

    def _listed_breaks(self) -> str:
        if not self._breaks:
            return "no graph break"
        texts = [
            reason.rstrip(".") + (f" at {at}" if (at := user_location(stack)) else "")
            for reason, stack in self._breaks.values()
        ]
        more = ["…"] * (len(texts) > MAX_LISTED_BREAKS)
        listed = "; ".join([*texts[:MAX_LISTED_BREAKS], *more])
        return f"{counted(len(texts), 'graph break')}: {listed}"
