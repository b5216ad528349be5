"""A file's graph, in the terms that ONNX and FX share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from fxwidgets.faults.scripts.writer import Script


@dataclass(frozen=True, eq=False)
class FileNode:
    """One operator. Values are known by their names.

    Attributes:
        scope: The path of the module that made it, as the file spells that.
    """

    name: str
    operator: str
    scope: str | None
    reads: tuple[str, ...]
    results: tuple[str, ...]


class FileGraph(ABC):
    """A graph whose values can be read, and replaced, while it runs.

    Attributes:
        nodes: In an order that runs.
        results: The values that are the file's outputs.
    """

    nodes: Sequence[FileNode]
    results: Sequence[str]

    @abstractmethod
    def run(
        self,
        inputs: Sequence[Any],
        wanted: Collection[str],
        fed: Mapping[str, torch.Tensor],
    ) -> dict[str, Any]:
        """The ``wanted`` values. A fed one is computed too, but not handed on."""

    @abstractmethod
    def weight(self, name: str) -> torch.Tensor | None:
        """The value of this name, if the file stores it."""

    @abstractmethod
    def define_value_in_file(self, script: Script) -> None:
        """Define ``value_in_file(path, inputs, name, fed)``, for one value of a run."""

    @abstractmethod
    def culprit_fields(self, nodes: Sequence[FileNode]) -> dict[str, Any]:
        """The fields of a culprit that name these nodes."""

    @cached_property
    def producers(self) -> dict[str, FileNode]:
        return {value: node for node in self.nodes for value in node.results}

    def leading_to(self, value: str, cuts: Container[str]) -> list[FileNode]:
        """The nodes that compute a value from those in ``cuts``, in order."""
        found, pending = {self.producers[value]}, [self.producers[value]]
        while pending:
            for read in pending.pop().reads:
                node = self.producers.get(read)
                if node and node not in found and read not in cuts:
                    found.add(node)
                    pending.append(node)
        return sorted(found, key=self._positions.__getitem__)

    @cached_property
    def _positions(self) -> dict[FileNode, int]:
        return {node: index for index, node in enumerate(self.nodes)}
