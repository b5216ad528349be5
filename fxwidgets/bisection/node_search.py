"""A search over the nodes of a graph: a method, its trials and their record."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from torch.fx import Node

from fxwidgets.bisection import methods
from fxwidgets.bisection.reference import absolute_tolerance
from fxwidgets.bisection.search import Search, ranges_of
from fxwidgets.bisection.slice_runner import SliceResult, SliceRunner
from fxwidgets.bisection.units import Selection, Unit, is_getitem, nodes_of, units_of
from fxwidgets.diagnostics import clipped
from fxwidgets.records.bisections import Bisection
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.events import Listener, ignore
from fxwidgets.records.notation import counted

METHODS = ("binary", "sequential", "accumulate", "range")

MASKING_NOTE = (
    "Only what leaves a slice is compared, so faults that a later node masks, as relu "
    'or argmax can, may remain. method="sequential" tries each node alone.'
)
FIRST_ONLY_NOTE = "The search stopped at the first fault; find_all=True goes on."


class NodeSearch:
    """Runs one method over a graph, recording each trial as a step."""

    def __init__(
        self,
        runner: SliceRunner,
        selection: Selection,
        *,
        method: str,
        title: str,
        accumulate_error: bool = False,
        listen: Listener = ignore,
    ) -> None:
        self._runner, self._bound = runner, runner.bound
        self._method, self._accumulate_error = method, accumulate_error
        values = runner.values.values()
        self._multi_output = {node for found in values for node in found.multi_output}
        unrepeatable = {node for found in values for node in found.unrepeatable}
        left_out = selection.skipped | unrepeatable
        every = units_of(self._bound, self._multi_output, selection.groups)
        self._runnable = [unit for unit in every if left_out.isdisjoint(unit)]
        self.units = [u for u in self._runnable if selection.holds(u, self._bound)]
        self.notes = unrepeatable_notes(unrepeatable - selection.skipped)
        self._items = list(self._bound.items())
        self._verdicts: dict[tuple[Unit, ...], bool] = {}
        self._failure: tuple[tuple[Unit, ...], SliceResult] | None = None
        atol = absolute_tolerance(runner.tolerance, values)
        start = Bisection("nodes", method, title, tuple(self._items), tolerance=atol)
        self.search = Search(start, listen)

    def run(
        self, judge: Callable[[SliceResult], Culprit | None], *, most: int | None = None
    ) -> Bisection:
        """Search to the end, or until there are ``most`` culprits.

        Args:
            judge: The culprit that a failing slice shows, or ``None`` to let it off.
        """
        culprits: list[Culprit] = []
        finished = False
        try:
            for result in map(self._failing, self._groups()):
                if result.doubt:
                    what = describe_nodes(self.operators(result.piece.nodes))
                    self.notes.append(f"There is no verdict on {what}: {result.doubt}.")
                elif result.failed and (culprit := judge(result)):
                    culprits.append(culprit)
                    self.search.update(culprits=list(culprits))
                if len(culprits) == most:
                    self.notes += self._stopped_notes(most)
                    break
            finished = True
        finally:
            masked = [MASKING_NOTE] if self._method in ("binary", "range") else []
            self.search.update(
                items=tuple(self._items),
                notes=tuple(dict.fromkeys([*self.notes, *masked])),
                finished=finished,
            )
        return self.search.state

    def operators(self, nodes: Iterable[Node]) -> list[Node]:
        """These nodes, less those that only pick one result of another."""
        return [node for node in nodes if not is_getitem(node, self._multi_output)]

    def upstream_of(self, group: Sequence[Unit]) -> list[Node]:
        """The nodes before a group that the candidate may run."""
        return nodes_of(self._bound, self._runnable[: self._runnable.index(group[0])])

    def _groups(self) -> Iterator[Sequence[Unit]]:
        if self._method != "range":
            yield from getattr(methods, self._method)(self.units, self._fails)
        elif self.units and self._fails(self.units):
            yield self.units

    def _stopped_notes(self, most: int) -> list[str]:
        if self._method == "range":
            return []
        if most == 1:
            return [FIRST_ONLY_NOTE]
        return [f"The search stopped after {most} findings, and more may remain."]

    def _fails(self, group: Sequence[Unit]) -> bool:
        key = tuple(group)
        if key not in self._verdicts:
            result = self._try(group)
            self._record(group, result)
            # A slice that cannot be judged is narrowed down too, to judge the rest.
            self._verdicts[key] = result.failed or result.doubt is not None
            if self._verdicts[key]:
                self._failure = key, result  # Only one is kept: it holds tensors.
        return self._verdicts[key]

    def _failing(self, group: Sequence[Unit]) -> SliceResult:
        if self._failure and self._failure[0] == tuple(group):
            return self._failure[1]
        return self._try(group)

    def _try(self, group: Sequence[Unit]) -> SliceResult:
        nodes = nodes_of(self._bound, group)
        upstream = self.upstream_of(group) if self._accumulate_error else None
        return self._runner.run(nodes, upstream=upstream)

    def _record(self, group: Sequence[Unit], result: SliceResult) -> None:
        nodes = result.piece.nodes
        what = describe_nodes(self.operators(nodes))
        if result.doubt:
            what += f": not compared, since {result.doubt}"
        elif result.remark and not result.failed:
            what += f": {result.remark}"
        places = [self._bound.position[node] for node in nodes]
        if len(group) == 1 and (difference := result.difference):
            which = "inherited_error" if self._accumulate_error else "own_error"
            for place in places:
                error = {which: difference.absolute}
                self._items[place] = replace(self._items[place], **error)  # type: ignore[arg-type]
        self.search.record(
            ranges_of(places),
            what,
            result.error or result.differences,
            code=clipped(result.piece.code()),
            remaining=self._remaining(group, result.failed),
        )

    def _remaining(self, group: Sequence[Unit], failed: bool) -> int:
        if self._method == "range":
            return 0
        if self._method == "binary" or len(self._verdicts) >= len(self.units):
            return math.ceil(1.5 * math.log2(len(group))) + (not failed)
        return len(self.units) - len(self._verdicts) - 1


def describe_nodes(nodes: Sequence[Node]) -> str:
    if len(nodes) == 1:
        return f"node {nodes[0].name}"
    return f"{counted(len(nodes), 'node')}, {nodes[0].name} to {nodes[-1].name}"


def unrepeatable_notes(nodes: Iterable[Node]) -> list[str]:
    names = sorted(node.name for node in nodes)
    if not names:
        return []
    listed = ", ".join(names[:6]) + (" and more" if len(names) > 6 else "")
    return [
        f"The reference disagrees with itself at {listed}, because of randomness or "
        "uninitialised memory. That was not compared: both sides were fed the same "
        "values from there."
    ]
