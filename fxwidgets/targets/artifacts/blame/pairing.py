"""Which of a file's values stands for which tensor of the eager run.

A node's metadata says which module it is of, and not whether it computes that module's
result. So a pair is a guess, by module, shape and order, until values bear it out.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from fxwidgets.records.modules import ancestors
from fxwidgets.targets.artifacts.blame.eager_values import PassedTensor
from fxwidgets.targets.artifacts.graph import FileGraph, FileNode
from fxwidgets.targets.artifacts.outputs import widened

Pairs = dict[str, PassedTensor]


class ModuleBoundaries:
    """The values that cross the boundary of each module in a file's graph.

    Args:
        scopes: The module for each scope of the file.

    Attributes:
        within: For each node, its module and that module's ancestors.
        modules: Those that have a node, or a descendant that has one.
        values: All that cross any boundary, in order.
    """

    def __init__(self, graph: FileGraph, scopes: Mapping[str, str]) -> None:
        self._leaving: dict[str, dict[str, None]] = defaultdict(dict)
        self._entering: dict[str, dict[str, None]] = defaultdict(dict)
        within: dict[FileNode, set[str]] = {}
        readers: dict[str, list[FileNode]] = defaultdict(list)
        for node in graph.nodes:
            for value in node.reads:
                readers[value].append(node)
            if node.scope is not None:
                within[node] = {scopes[node.scope], *ancestors(scopes[node.scope])}
        # An optimiser leaves its own nodes with no scope. They go with their readers.
        for node in reversed(graph.nodes):
            theirs = [within[r] for value in node.results for r in readers[value]]
            within.setdefault(node, set.intersection(*theirs) if theirs else {""})
        self.within = within
        self._ends = {value for value in graph.results if not readers[value]}
        self.modules = set[str]().union(*within.values())
        for value, node in graph.producers.items():
            outside = [set[str]()] * (value in graph.results)
            for theirs_within in (*(within[r] for r in readers[value]), *outside):
                for path in within[node] - theirs_within:
                    self._leaving[path][value] = None
                for path in theirs_within - within[node]:
                    self._entering[path][value] = None
        sides = (*self._leaving.values(), *self._entering.values())
        crossing = {value for side in sides for value in side}
        self.values = [value for value in graph.producers if value in crossing]

    def candidates(
        self, tensor: PassedTensor, values: Mapping[str, Any]
    ) -> tuple[str, ...]:
        """The values of its type at the first boundary that it crosses and has any."""
        groups = [self._leaving[path] for path in tensor.returned_by]
        if tensor.value.is_floating_point():  # An integer may as well be a shape.
            groups += [self._entering[path] for path in tensor.given_to]
        alike = (
            (*(n for n in g if _is_like(values[n], tensor.value)),) for g in groups
        )
        return next(filter(None, alike), ())

    def misshapen_outputs(
        self, passed: list[PassedTensor], pairs: Pairs
    ) -> Iterator[tuple[str, PassedTensor]]:
        """Each result whose module gives one output of the file, of another type."""
        taken = {*pairs.values()}
        for tensor in passed:
            if "" in tensor.returned_by and tensor not in taken:
                names = self._leaving[tensor.maker].keys() & self._ends - pairs.keys()
                if len(names) == 1 and tensor.maker:
                    yield min(names), tensor


def paired(
    boundaries: ModuleBoundaries,
    passed: list[PassedTensor],
    values: Mapping[str, Any],
    agrees: Callable[[PassedTensor, Any], bool],
) -> Pairs:
    """The tensor for each value that seems to have one, in the order of the graph.

    Args:
        values: Those of the boundaries, from a plain run of the file.
    """
    pairs: Pairs = {}
    merged = _merged(boundaries, passed)
    own = [tensor for tensor in passed if tensor.maker in boundaries.modules]
    for tensors in (
        own,
        passed,
    ):  # The others may have a value, by their caller's name.
        taken = {*pairs.values()}
        rivals: dict[tuple[str, ...], list[PassedTensor]] = defaultdict(list)
        for tensor in (each for each in tensors if each not in taken):
            names = boundaries.candidates(tensor, values)
            free = (name for name in names if name not in pairs)
            if same := next((n for n in free if agrees(tensor, values[n])), None):
                pairs[same] = tensor
            else:
                rivals[names].append(tensor)
        for names, alike in rivals.items():
            left = [name for name in names if name not in pairs]
            if len(alike) in (1, len(left)):
                for name, tensor in zip(left[::-1], alike[::-1], strict=False):
                    pairs[name] = merged.get(tensor, tensor)
    pairs = dict(boundaries.misshapen_outputs(passed, pairs)) | pairs
    return {name: pairs[name] for name in boundaries.values if name in pairs}


def _merged(
    boundaries: ModuleBoundaries, passed: list[PassedTensor]
) -> dict[PassedTensor, PassedTensor]:
    """From the input to the result of each module that has no nodes.

    A batch norm is folded into the convolution before it, which then gives its result.
    If the merged node has the batch norm's name, nothing need be done.
    """
    found: dict[PassedTensor, PassedTensor] = {}
    waiting = dict[str, PassedTensor]()
    for tensor in passed:
        before = waiting.pop(tensor.maker, None)
        absorbs = tensor.node.target.startswith(("conv", "linear"))
        if before and not absorbs and _is_like(before.value, tensor.value):
            found |= {k: tensor for k, v in found.items() if v is before}
            found[before] = tensor
        waiting |= {p: tensor for p in tensor.given_to if p not in boundaries.modules}
    return found


def _is_like(value: Any, tensor: torch.Tensor) -> bool:
    if not torch.is_tensor(value) or value.shape != tensor.shape:
        return False
    return bool(widened(value, tensor).dtype == tensor.dtype)
