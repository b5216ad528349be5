"""One eager run: its operators, and the tensors that pass between its modules."""

from collections.abc import Collection, Container
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from fxwidgets.blame.recording import OverBudgetError
from fxwidgets.compat.tensors import functions_unobserved, storage_key, version
from fxwidgets.eager.calls import named_arguments, named_tensors
from fxwidgets.eager.flow import FlowRecorder
from fxwidgets.eager.observing import Forward
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.records.graphs import GraphNode
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import is_dense


@dataclass(eq=False)
class PassedTensor:
    """A tensor that a module took or returned.

    Attributes:
        node: The operator of the run that made it.
        returned_by: The modules that returned it, innermost first.
        given_to: The modules that took it, in order.
    """

    value: torch.Tensor
    node: GraphNode
    returned_by: list[str] = field(default_factory=list)
    given_to: list[str] = field(default_factory=list)

    @property
    def maker(self) -> str:
        """The module in whose own code it was made."""
        return self.node.module or ""

    @property
    def label(self) -> str:
        if self.maker in self.returned_by or not self.given_to:
            return f"the result of {self.maker or 'the model'}"
        return f"the input of {self.given_to[0]}"


class EagerValues(FlowRecorder):
    """Runs the model once, and keeps copies of up to ``budget`` bytes.

    Args:
        wanted: The operators whose results to keep, in place of the ``passed`` tensors.

    Attributes:
        passed: In the order in which they were first seen.
        results: Those of each operator that is wanted.
        real_inputs: The nodes of the model's floating-point inputs.
        acting: The operators that depend on an input, and give no mere view. An
            exporter may fold or drop the others.

    Raises:
        OverBudgetError: If the copies do not fit.
    """

    def __init__(
        self,
        runner: ModelRunner,
        input_set: InputSet,
        budget: int,
        wanted: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.results: dict[str, list[torch.Tensor]] = {}
        self.acting: set[str] = set()
        self.real_inputs: set[str] = set()
        self._from_inputs: set[str] = set()
        self._versions = WeakIdKeyDictionary()
        self._wanted, self._budget = wanted, budget
        self._seen: dict[tuple[str, int], PassedTensor] = {}
        self._held: list[torch.Tensor] = []  # So that no `id` is reused.
        self._is_full = False
        self.record(runner, input_set)
        if self._is_full:
            raise OverBudgetError
        self.passed = [*self._seen.values()]
        self._by_name = {node.name: node for node in self.nodes}
        self._held.clear()

    def leading_to(self, last: str, allowed: Container[str]) -> list[GraphNode]:
        """An operator, and those that lead to it by way of the ``allowed`` ones."""
        found, pending = {last}, [last]
        while pending:
            for name in self._by_name[pending.pop()].inputs:
                if name in allowed and name not in found:
                    found.add(name)
                    pending.append(name)
        return [node for node in self.nodes if node.name in found]

    def around(self, path: str, forward: Forward, arguments: InputSet) -> Any:
        for name, value in named_arguments(forward, arguments).items():
            for each in self._passing(path, name, value):
                each.given_to.append(path)
        result = super().around(path, forward, arguments)
        for each in self._passing(path, "", result):
            each.returned_by.append(path)
        return result

    def add(self, opcode: str, target: str, read: list[Any], made: list[Any]) -> None:
        with functions_unobserved():
            versions = [*map(version, made)]
            if made and versions == [self._versions.get(t, -1) for t in made]:
                return  # It hands back its argument, as dropout does.
            super().add(opcode, target, read, made)
            node = self.nodes[-1]
            for tensor, now in zip(made, versions, strict=True):
                self._versions[tensor] = -1 if now is None else now
            others = {storage_key(t) for t in read if not any(t is m for m in made)}
            if opcode == "placeholder" or not self._from_inputs.isdisjoint(node.inputs):
                self._from_inputs.add(node.name)
                if not others.issuperset(map(storage_key, made)):
                    self.acting.add(node.name)
            if opcode == "placeholder" and _is_real(made[0]):
                self.real_inputs.add(node.name)
            if node.name in self._wanted:
                self.results[node.name] = [self._copy(t) for t in made if is_dense(t)]

    def _passing(self, path: str, name: str, value: Any) -> list[PassedTensor]:
        if self._wanted:
            return []
        found = []
        with functions_unobserved():
            for _, tensor in named_tensors(path, name, value):
                if torch.is_tensor(tensor) and is_dense(tensor) and tensor.numel():
                    found += self._passed(tensor)
        return [*dict.fromkeys(found)]

    def _passed(self, tensor: torch.Tensor) -> list[PassedTensor]:
        node = self.producers.get(tensor)
        if node is None or node.module is None:  # An input or a weight.
            return []
        if (key := (node.name, id(tensor))) not in self._seen:
            self._seen[key] = PassedTensor(self._copy(tensor), node)
            self._held.append(tensor)
        return [self._seen[key]]

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        self._budget -= tensor.nbytes
        self._is_full |= self._budget < 0
        return torch.empty(0) if self._is_full else tensor.detach().clone()


def _is_real(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_floating_point()
