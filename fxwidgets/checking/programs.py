"""The ``Program`` protocol, and the two kinds of program that torch runs itself."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from fxwidgets.checking.portability import saving_limits
from fxwidgets.compat.errors import generated_node
from fxwidgets.eager.changed_weights import ChangedWeights
from fxwidgets.eager.graphs import NodeVisitor, bind_graph
from fxwidgets.records.delegation import Delegation
from fxwidgets.records.limits import Limit
from fxwidgets.records.passes import PassLog
from fxwidgets.values.inputs import InputSet

NodeReader = Callable[[Collection[Node], InputSet, NodeVisitor], None]
"""Runs a program on an input set, and visits at least these nodes with their values."""


class Program(Protocol):
    """What an export made. Subclass it to inherit the defaults.

    Attributes:
        raw: What the exporter returned, which ``report.program`` gives.
        is_eager: Whether it runs as torch operators. It then draws the same random
            numbers as the model, and runs on fake tensors too.
        keeps_input_writes: Whether it writes to its inputs where the model does.
        title: What to call it in a sentence.
        precision: The coarsest dtype that it computes in, if the model's may be finer.
        changes: What its export did to the model, which is done again while it runs.
        changed_weights: The names of the tensors that its export or a patch changed.
    """

    raw: Any
    is_eager: bool = False
    keeps_input_writes: bool = True
    title: str = "the program"
    precision: torch.dtype = torch.float64
    changes: Mapping[Hashable, Callable[[], object]] = {}
    changed_weights: Sequence[str] = ()

    @abstractmethod
    def load(self) -> AbstractContextManager[Callable[..., Any]]:
        """A context that yields the program as a function of the model's arguments."""

    def reset(self) -> None:
        """Undo what calls did to any state that it keeps apart from the model's."""
        return

    def why_unsafe(self, input_set: InputSet) -> str:
        """Why a probe may not call it so: "because ...", or empty if it may."""
        return ""

    def keep_weights(self, weights: ChangedWeights) -> None:
        """Make ``raw`` keep the changed weights, if it shares them with the model."""
        return

    def aligned(self, expected: Any, actual: Any) -> tuple[Any, Any]:
        """The model's result and its own, with only the outputs that both have."""
        return expected, actual

    def versions(self) -> Mapping[str, str]:
        """Further entries for the report's ``versions``."""
        return {}

    def limits(self, options: Mapping[str, Any]) -> Iterable[Limit]:
        """The limits that can be read from it, given the ``exporter_kwargs``."""
        return ()

    def delegation(self, passes: PassLog) -> Delegation | None:
        """How it was partitioned among delegates, given the run's passes so far."""
        return None

    def node_reader(self, captured: ExportedProgram) -> NodeReader | None:
        """A way to read its values by the captured graph's nodes, if it has one."""
        return None

    def failing_node(self, error: BaseException) -> Node | None:
        """The node at which a call of it raised ``error``, if that is known."""
        return None

    def notes(self) -> Sequence[str]:
        """What the verdict should say of it, once it has run on the input sets."""
        return ()


class CallableProgram(Program):
    """Any function that takes the model's arguments."""

    def __init__(self, raw: Callable[..., Any]) -> None:
        self.raw = self._function = raw

    def load(self) -> AbstractContextManager[Callable[..., Any]]:
        return nullcontext(self._function)

    def keep_weights(self, weights: ChangedWeights) -> None:
        self.raw = weights.around(self._function)


class GraphProgram(Program):
    """An ``ExportedProgram``."""

    is_eager = True

    def __init__(self, raw: ExportedProgram) -> None:
        self.raw = raw
        self._module: Any = None

    def load(self) -> AbstractContextManager[Callable[..., Any]]:
        if self._module is None:
            self._module = self.raw.module()
        return nullcontext(self._module)

    def keep_weights(self, weights: ChangedWeights) -> None:
        weights.copy_into(self.raw)

    def limits(self, options: Mapping[str, Any]) -> Iterable[Limit]:
        return saving_limits(self.raw)

    def node_reader(self, captured: ExportedProgram) -> NodeReader | None:
        def read(_: Collection[Node], example: InputSet, visit: NodeVisitor) -> None:
            bind_graph(self._module, {0: example}).visit(0, visit)

        return read if self.raw is captured else None

    def failing_node(self, error: BaseException) -> Node | None:
        return generated_node(self._module, error)
