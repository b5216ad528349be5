"""A search over the nodes of a graph: its steps, notes and culprits."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch.fx import Node

from fxwidgets.bisection import methods
from fxwidgets.bisection.custom_operators import registration_fault
from fxwidgets.bisection.cuts import Crash, Symptom, own_crashes
from fxwidgets.bisection.reproducer import result_reproducer
from fxwidgets.bisection.search import Search, ranges_of
from fxwidgets.bisection.slice_runner import SliceResult, SliceRunner, paired_values
from fxwidgets.bisection.ties import tie_fault
from fxwidgets.bisection.units import Selection, Unit, is_getitem, nodes_of, units_of
from fxwidgets.diagnostics import clipped, root_cause, summary
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import acting_node, culprit, reworded, uses
from fxwidgets.records.bisections import Bisection, with_errors
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.events import Listener
from fxwidgets.records.notation import counted

METHODS = ("binary", "sequential", "accumulate", "range")

MASKING_NOTE = (
    "Only what leaves a slice is compared, so faults that a later node masks, as relu "
    'or argmax can, may remain. method="sequential" tries each node alone.'
)
VACUOUS_NOTE = (
    "Every value was empty, all NaN or constant, so in effect nothing was compared. "
    "Try other inputs or weights."
)


class NodeSearch(Search):
    """Runs one method over a graph, recording each slice that it tries as a step."""

    def __init__(
        self,
        runner: SliceRunner,
        selection: Selection,
        method: str,
        title: str,
        listen: Listener,
        accumulate_error: bool = False,
    ) -> None:
        reference = runner.reference
        self._runner, self._bound = runner, reference.bound
        self._method, self._accumulate_error = method, accumulate_error
        self._multi_output = reference.multi_output
        left_out = selection.skipped | reference.unrepeatable
        every = units_of(self._bound, self._multi_output, selection.groups)
        self._runnable = [unit for unit in every if left_out.isdisjoint(unit)]
        self.units = [u for u in self._runnable if selection.holds(u, self._bound)]
        self.notes = unrepeatable_notes(reference.unrepeatable - selection.skipped)
        self._items = list(items := self._bound.items())
        self._verdicts: dict[tuple[Unit, ...], bool] = {}
        self._symptoms: dict[tuple[Unit, ...], Symptom] = {}
        self._failure: tuple[tuple[Unit, ...], SliceResult] | None = None
        start = Bisection("nodes", method, title, items, tolerance=reference.atol)
        super().__init__(start, listen)

    def run(
        self,
        judge: Callable[[SliceResult], Culprit | None],
        *,
        most: int | None = None,
        failure: BaseException | None = None,
    ) -> Bisection:
        """Search to the end, or until there are ``most`` culprits.

        Args:
            judge: Gives the culprit for a failing slice, or ``None`` to ignore it.
            failure: What the candidate raised on the model, if not on this very graph.
        """
        culprits: list[Culprit] = []
        crashes: dict[Crash, Culprit] = {}
        finished = False
        try:
            for result in map(self._failing, self._groups()):
                if result.doubt:
                    what = describe_nodes(self.operators(result))
                    self.notes.append(f"There is no verdict on {what}: {result.doubt}.")
                elif result.failed and (found := judge(result)):
                    if result.error and self._method == "binary":
                        crash = Crash(result.piece.nodes, Symptom.of(result.error))
                        crashes[crash] = found
                        if not crash.symptom.is_like(self._symptom_of(failure)):
                            continue  # It is shown only once it is confirmed.
                    culprits.append(found)
                    self.update(culprits=list(culprits))
                if len(culprits) == most:
                    if self._method != "range":
                        self.notes.append(_stopped_note(most))
                    break
            if crashes:
                self.update(culprits=self._confirmed(culprits, crashes, failure)[:most])
            if self.units and not (self._failure or self._runner.saw_information):
                self.notes.append(VACUOUS_NOTE)
            finished = True
        finally:
            masked = [MASKING_NOTE] if self._method in ("binary", "range") else []
            notes = tuple(dict.fromkeys([*self.notes, *masked]))
            self.update(items=tuple(self._items), notes=notes, finished=finished)
        return self.state

    def operators(self, result: SliceResult) -> list[Node]:
        """A slice's nodes, without the ``getitem``s that go with them."""
        return [n for n in result.piece.nodes if not is_getitem(n, self._multi_output)]

    def culprit(self, result: SliceResult) -> Culprit:
        """The culprit for a failing slice, with its reproducer."""
        backend, nodes = self._runner.candidate, self.operators(result)
        evidence, tie = self._evidence(len(nodes), result.input_set), self.tie(result)
        fault = tie or catalogue.WRONG_OPERATOR
        if tie:
            nodes, evidence = nodes[-1:], f"{evidence} {catalogue.TIE_EVIDENCE}"
        if error := result.error:
            fault = catalogue.OPERATOR_CRASH.format(error=summary(root_cause(error)))
        values = self._runner.reference.values[result.input_set]
        fault = registration_fault(acting_node(nodes), values) or fault
        found = culprit(
            fault.format(uses=uses(nodes), backend=backend.backend_title),
            evidence,
            target=backend,
            nodes=nodes,
            error=error,
            difference=None if error else result.difference,
        )
        if not self._accumulate_error or self._runner.run(result.piece.nodes).failed:
            return replace(
                found, script=result_reproducer(result, backend, found.reason)
            )
        fault = catalogue.INHERITED_CRASH if error else catalogue.INHERITED_MISMATCH
        evidence = "It fails on the candidate's upstream values, not the reference's."
        return reworded(
            found, fault.format(backend=backend.backend_title), evidence=evidence
        )

    def tie(self, result: SliceResult) -> Fault | None:
        """The fault, if a slice differs only in its last operator's choice in a tie."""
        if result.difference is None or any(d.problem for d in result.differences):
            return None
        values = self._runner.reference.values[result.input_set]
        return tie_fault(self.operators(result)[-1], values, result.wrong_values())

    def intermediates(self) -> list[dict[str, tuple[Any, Any]]]:
        """Every searched value, from a separate run: outputs prevent fusions."""
        nodes, upstream = nodes_of(self._bound, self.units), self._upstream(self.units)
        return [
            paired_values(self._runner.run_on(index, nodes, upstream, set(nodes)))
            for index in self._bound.input_sets
        ]

    def _confirmed(
        self,
        shown: Sequence[Culprit],
        crashes: Mapping[Crash, Culprit],
        failure: BaseException | None,
    ) -> list[Culprit]:
        """The culprits, less those that crash only because the graph was cut there."""
        symptom, boundary_error = self._symptom_of(failure), self._runner.boundary_error
        own = own_crashes(crashes, symptom, self._symptom_without, boundary_error)
        self.notes += [_cut_note(crashes[c]) for c in crashes if c not in own]
        others = [found for found in shown if found not in crashes.values()]
        order = {node.name: place for node, place in self._bound.position.items()}
        culprits = [*others, *(crashes[crash] for crash in own)]
        return sorted(culprits, key=lambda found: order[found.nodes[0]])

    def _symptom_of(self, failure: BaseException | None) -> Symptom | None:
        return Symptom.of(failure) if failure else self._symptom_without(())

    def _symptom_without(self, nodes: Collection[Node]) -> Symptom | None:
        rest = tuple(unit for unit in self.units if unit[0] not in nodes)
        return self._symptoms.get(rest) if rest and self._fails(rest) else None

    def _evidence(self, size: int, input_set: int) -> str:
        if self._method == "range":
            return "The range fails as a whole. Another method narrows it down."
        if size <= 1:
            return (
                f"Fed the reference's inputs, it fails alone on input set {input_set}."
            )
        return (
            f"Fed the reference's inputs, these {size} nodes fail together on "
            f"input set {input_set}. It is the smallest failing group found."
        )

    def _upstream(self, group: Sequence[Unit]) -> list[Node] | None:
        """The nodes before a group whose values the candidate computes itself."""
        if not self._accumulate_error:
            return None
        return nodes_of(self._bound, self._runnable[: self._runnable.index(group[0])])

    def _groups(self) -> Iterator[Sequence[Unit]]:
        if self._method != "range":
            yield from getattr(methods, self._method)(self.units, self._fails)
        elif self.units and self._fails(self.units):
            yield self.units

    def _fails(self, group: Sequence[Unit]) -> bool:
        key = tuple(group)
        if key not in self._verdicts:
            result = self._try(group)
            self._record_slice(group, result)
            # An inconclusive slice is narrowed down too, so the rest gets a verdict.
            self._verdicts[key] = result.failed or result.doubt is not None
            if result.error:
                self._symptoms[key] = Symptom.of(result.error)
            if self._verdicts[key]:
                self._failure = key, result  # Only one is kept: it holds tensors.
        return self._verdicts[key]

    def _failing(self, group: Sequence[Unit]) -> SliceResult:
        if self._failure and self._failure[0] == tuple(group):
            return self._failure[1]
        return self._try(group)

    def _try(self, group: Sequence[Unit]) -> SliceResult:
        return self._runner.run(nodes_of(self._bound, group), self._upstream(group))

    def _record_slice(self, group: Sequence[Unit], result: SliceResult) -> None:
        what = describe_nodes(self.operators(result))
        if result.doubt:
            what += f": not compared, since {result.doubt}"
        elif result.remark and not result.failed:
            what += f": {result.remark}"
        places = [self._bound.position[node] for node in result.piece.nodes]
        if len(group) == 1 and (difference := result.difference):
            found = {"inherited" if self._accumulate_error else "own": difference}
            for place in places:
                self._items[place] = with_errors(self._items[place], **found)
        self.record(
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


def _cut_note(found: Culprit) -> str:
    return (
        f"As a slice, node {found.node} {found.reason}. That was not seen to be the "
        "model's failure, and may come from cutting the graph there."
    )


def _stopped_note(most: int) -> str:
    if most == 1:
        return "The search stopped at the first fault; find_all=True goes on."
    return f"The search stopped after {most} findings, and more may remain."
