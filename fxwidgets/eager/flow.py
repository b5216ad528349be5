"""An eager run as a graph, for a model that fails to export."""

import sys
from collections import Counter
from contextlib import suppress
from typing import Any

from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from fxwidgets.compat.stacks import is_user_file, location
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.eager.calls import named_arguments, named_tensors
from fxwidgets.eager.observing import Forward
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.source import Location
from fxwidgets.values.inputs import InputSet, describe
from fxwidgets.values.nested import tensors_in

MAX_NODES = 50_000


def flow_graph(runner: ModelRunner, input_set: InputSet) -> Snapshot:
    """The dataflow graph of one run's torch calls, up to any exception."""
    recorder = FlowRecorder()
    with suppress(Exception, SystemExit):
        recorder.record(runner, input_set)
    return Snapshot("eager", tuple(recorder.nodes))


class FlowRecorder(TorchFunctionMode):
    """Makes a node of each torch call.

    Attributes:
        producers: For each live tensor, the node that made it or last wrote to it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[GraphNode] = []
        self.producers = WeakIdKeyDictionary()
        self._names: Counter[str] = Counter()
        self._module: str | None = None

    def record(self, runner: ModelRunner, input_set: InputSet) -> None:
        def run(*args: Any, **kwargs: Any) -> None:
            with self:
                output = runner.model(*args, **kwargs)
            self.add("output", "output", tensors_in(output), [])

        with runner.observed(self.around):
            runner.call(run, input_set.copy())

    def around(self, path: str, forward: Forward, arguments: InputSet) -> Any:
        caller, self._module = self._module, path
        if caller is None:
            for name, value in named_arguments(forward, arguments).items():
                for label, tensor in named_tensors("", name, value):
                    self.add("placeholder", label, [], [tensor])
        try:
            return forward(*arguments.args, **arguments.kwargs)
        finally:
            self._module = caller

    def add(self, opcode: str, target: str, read: list[Any], made: list[Any]) -> None:
        if len(self.nodes) >= MAX_NODES:
            return
        count = self._names[target]
        self._names[target] += 1
        name = f"{target}_{count}" if count else target
        inputs = tuple(self.producers[t].name for t in read if t in self.producers)
        gaps = ("", *[", "] * (len(inputs) - 1), "") if inputs else ("",)
        with functions_unobserved():
            shape = ", ".join(map(describe, made[:3]))
        is_call = opcode == "call_function"
        where = (self._module, _calling_line()) if is_call else (None, None)
        node = GraphNode(name, opcode, target, gaps, inputs, shape, "", *where)
        self.nodes.append(node)
        for tensor in made:
            self.producers[tensor] = node

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "call").strip("_")
        try:
            result = func(*args, **kwargs or {})
        except Exception:
            self.add("call_function", name, tensors_in((args, kwargs)), [])
            raise
        made = tensors_in(args[0] if name == "setitem" else result)
        # Converting a tensor to a Python value is often what breaks the export.
        if made or name in ("bool", "item", "int", "float", "tolist", "numpy"):
            self.add("call_function", name, tensors_in((args, kwargs)), made)
        return result


def _calling_line() -> Location | None:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code is not ModelRunner.call.__code__:
        if is_user_file(frame.f_code.co_filename):
            return location(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None
