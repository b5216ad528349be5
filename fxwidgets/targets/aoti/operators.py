"""Finding the operators that a compile gets wrong or fails on, in few compiles."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations
from typing import Any

from torch.fx import Node

from fxwidgets.bisection.compiled import faulty_nodes
from fxwidgets.bisection.reference import GraphReference
from fxwidgets.bisection.slice_runner import SliceRunner
from fxwidgets.bisection.slices import Slice, slice_of
from fxwidgets.bisection.units import Unit, nodes_of, units_of
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.target import Target
from fxwidgets.compat.fx_nodes import label_of, node_location, node_module
from fxwidgets.eager import interrupts
from fxwidgets.eager.graphs import BoundGraph
from fxwidgets.faults.culprits import with_location
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.aoti.side_by_side import SideBySide, SliceCall, by_signature
from fxwidgets.values.nested import size_in_bytes, tensors_in

# Any four operators in a row lie within one window.
_WINDOW, _STEP = 6, 3

Group = Sequence[Unit]


class PackageSearch:
    """The node searches over a captured program, on its one input set.

    Raises:
        NodeError: If the graph does not run.
    """

    def __init__(self, bound: BoundGraph, context: RunContext) -> None:
        self._bound, self._context = bound, context
        self._budget = context.options.memory_budget
        self._reference = GraphReference(bound, context.tolerance, self._budget)
        (self._values,) = self._reference.values.values()
        self._units = [
            unit
            for unit in units_of(bound, self._reference.multi_output)
            if self._values.unrepeatable.isdisjoint(unit) and self._makes_tensors(unit)
        ]

    def wrong(self) -> list[Culprit]:
        """The operators that are wrong alone, or else with their neighbours."""
        return self._wrong_alone() or [*self._wrong_in_windows()]

    def wrong_anywhere(self) -> list[Culprit]:
        """The groups that are wrong, however far apart. Each step is a compile."""
        return self._search(self._context.target, self._units, runs=True)

    def crashing(self, error: Exception) -> list[Culprit]:
        """The operators that raise ``error``. Of like calls, only one is compiled.

        Those that it names are tried first: a kernel is named after its operators.
        """
        groups = by_signature(self._slice([unit]) for unit in self._units)
        named = [group for group in groups if _names(error, group[0].piece.nodes[0])]
        for suspects in filter(None, [named, groups if named != groups else []]):
            units = [group[0].piece.nodes for group in suspects]
            if found := self._search(self._context.target, units, failure=error):
                return [c for first in found for c in _with_repeats(first, suspects)]
        return []

    def _wrong_alone(self) -> list[Culprit]:
        """It takes one compile."""
        if (backend := self._compiled([unit] for unit in self._units)) is None:
            return []
        return self._search(backend, self._units, runs=True, method="alone")

    def _wrong_in_windows(self) -> Iterator[Culprit]:
        """It takes one compile for the windows, and one for the parts of the wrong."""
        starts = range(0, max(len(self._units) - _STEP, 1), _STEP)
        windows = [self._units[start : start + _WINDOW] for start in starts]
        if len(self._units) < 2 or (backend := self._compiled(windows)) is None:
            return
        tolerance = self._context.tolerance
        runner = SliceRunner(self._reference, backend, tolerance, allow_rounding=True)
        wrong = [w for w in windows if runner.run(nodes_of(self._bound, w)).failed]
        backend = self._compiled(chain.from_iterable(map(_parts, wrong)))
        blamed: set[str] = set()
        for window in wrong:
            if blamed.isdisjoint(unit[0].name for unit in window):
                found = self._search(backend or self._context.target, window, runs=True)
                blamed.update(name for culprit in found for name in culprit.nodes)
                yield from found

    def _compiled(self, groups: Iterable[Group]) -> Target | None:
        """The target with these groups in one package, unless that cannot be had."""
        pieces = [*map(self._slice, groups)]
        needed = sum(size_in_bytes([*piece.results.values()]) for piece in pieces)
        if not pieces or needed > self._budget:
            return None
        try:
            return SideBySide(self._context.target, pieces)
        except Exception as error:  # It refuses some cut, so other searches must do.
            interrupts.stop_if_asked(error)
            return None

    def _search(self, backend: Target, group: Group, **options: Any) -> list[Culprit]:
        others = {*self._bound.nodes} - {*chain.from_iterable(group)}
        return faulty_nodes(self._bound, backend, self._context, others, **options)

    def _slice(self, group: Group) -> Slice:
        return slice_of(nodes_of(self._bound, group), self._values)

    def _makes_tensors(self, unit: Unit) -> bool:
        piece = self._slice([unit])
        return bool(piece.written or tensors_in([*piece.results.values()]))


def _parts(group: Group) -> Iterator[Group]:
    for size in range(1, len(group) + 1):
        yield from combinations(group, size)


def _names(error: Exception, node: Node) -> bool:
    text = "\n".join([str(error), *getattr(error, "__notes__", ())])
    name = re.escape(label_of(node).rpartition(".")[2].strip("_"))
    return re.search(rf"[_.:]{name}(?![a-z])", text) is not None


def _with_repeats(
    found: Culprit, groups: Sequence[Sequence[SliceCall]]
) -> Iterator[Culprit]:
    """The culprit, and one for each other call that compiles to the same code."""
    yield found
    evidence = f"It is the same call as node {found.node}, which fails alone."
    for first, *others in groups:
        if found.nodes != (first.piece.nodes[0].name,):
            continue
        for node in (call.piece.nodes[0] for call in others):
            again = replace(found, node=node.name, nodes=(node.name,))
            again = replace(again, module=node_module(node), evidence=evidence)
            yield with_location(again, node_location(node))
