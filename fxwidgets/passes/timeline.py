"""Steps that nest, and the changes between them, as a flat list of records."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from torch import fx

from fxwidgets.diagnostics import DiagnosticLog, clipped
from fxwidgets.passes.memory import NodeMemory
from fxwidgets.passes.snapshots import GraphFormat, snapshot
from fxwidgets.records.differences import Difference
from fxwidgets.records.graphs import Snapshot
from fxwidgets.records.passes import PassLog, PassRecord

BETWEEN = "between passes"
MAX_ERROR_TEXT = 4_000


class GraphState(NamedTuple):
    """A graph at one time: as data, and as a copy that runs if that was asked for."""

    snapshot: Snapshot
    runnable: Any = None


_NOTHING = GraphState(Snapshot("fx"))


@dataclass(eq=False, kw_only=True)
class PassRun:
    """A pass, from when it begins. Whoever runs it fills in what came of it.

    Attributes:
        graph: The live graph, to be replaced if the pass returns another.
        subject: The callable, so that two seams do not record one call twice.
        latest: The graph as its last child left it, or as it was given.
        mark: When ``latest`` came to be.
        inner: Whether it works on a subgraph of ``graph``.
        hides_inner: Whether to leave out any pipeline that it runs for its own ends.
        is_container: Whether it only runs its children, which saves some snapshots.
    """

    name: str
    stage: str
    index: int
    depth: int
    group: int
    before: GraphState
    latest: GraphState
    began: float
    mark: float
    graph: Any = None
    subject: object = None
    inner: bool = False
    hides_inner: bool = False
    is_container: bool = False
    kind: Literal["pass", "own", "between"] = "pass"
    seconds: float = 0.0
    error: str | None = None
    difference: Difference | None = None
    result: Any = None

    def record(self) -> PassRecord:
        return PassRecord(
            self.name,
            self.stage,
            self.depth,
            self.seconds,
            self.before.snapshot,
            self.latest.snapshot,
            self.kind,
            self.error,
            self.difference,
            self.group,
            self.result,
        )


@dataclass(eq=False)
class Timeline:
    """Takes a snapshot at each end of each step, with the clock stopped.

    Attributes:
        steps: In the order in which they began.
        records: Those of the steps that have ended, along with their parents.
    """

    diagnostics: DiagnosticLog
    formats: Sequence[GraphFormat]
    runnable: bool
    on_change: Callable[[PassLog], None] | None
    clock: Callable[[], float]

    def __post_init__(self) -> None:
        self.group = 0
        self.steps: list[PassRun] = []
        self.records: list[PassRecord] = []
        self._stopped_for = 0.0
        self._memory = NodeMemory()
        self._seen = _NOTHING
        self._open: list[PassRun] = []
        self._last: PassRun | None = None

    @property
    def current(self) -> PassRun | None:
        """The innermost step that has begun and not ended."""
        return self._open[-1] if self._open else None

    @contextmanager
    def step(
        self, name: str, stage: str, graph: Any, *, follows: Sequence[str] = ()
    ) -> Iterator[PassRun]:
        """Record the block as a pass. An exception is noted, and goes on."""
        step = self.begin(name, stage, graph, follows=follows)
        try:
            yield step
        except BaseException as error:
            self.end(step, error)
            raise
        self.end(step)

    def begin(
        self, name: str, stage: str, graph: Any, *, follows: Sequence[str] = ()
    ) -> PassRun:
        """Begin a pass on ``graph``; with none, on what the pipeline has so far."""
        now = self._now()
        with self.stopped():
            parent = self.current
            inner = parent is not None and holds(parent.graph, graph)
            graph = parent.graph if parent and inner else graph
            earlier = parent or self._continued(graph, follows)
            before = earlier.latest if earlier else _NOTHING
            if not (parent and parent.is_container):
                before = self._look(graph, before)
            stage = parent.stage if parent else stage
            if earlier and earlier.latest.snapshot != before.snapshot:
                self._fill_gap(earlier, before, stage, now)
            step = self._append(name, stage, before, now)
            step.graph, step.inner = graph, inner
            self._open.append(step)
        return step

    def end(self, step: PassRun, error: BaseException | None = None) -> None:
        """End a pass, and any inside it that an interrupt kept from ending."""
        if step not in self._open:
            return
        while self._open[-1] is not step:
            self.end(self._open[-1], error)
        now = self._now()
        with self.stopped():
            has_children = self.steps[-1] is not step
            if error is None:
                graph = None if step.is_container else step.graph
                after = self._look(graph, step.latest)
                if has_children and after.snapshot != step.latest.snapshot:
                    self._fill_gap(step, after, step.stage, now)
            else:
                text = "".join(traceback.format_exception_only(error)).strip()
                after, step.error = step.before, clipped(text, MAX_ERROR_TEXT)
                if has_children and self.steps[-1].error is None:
                    gap = self._fill_gap(step, step.latest, step.stage, now)
                    gap.error = step.error
            step.latest, step.seconds, step.mark = after, now - step.began, now
            self._open.pop()
            if parent := self.current:
                parent.latest, parent.mark = after, now
            else:
                self._last = step
                self._publish()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Keep the block's time out of the time of every pass."""
        stopped_for, start = self._stopped_for, self.clock()
        try:
            yield
        finally:
            self._stopped_for = stopped_for + self.clock() - start

    def _now(self) -> float:
        return self.clock() - self._stopped_for

    def _continued(self, graph: Any, follows: Sequence[str]) -> PassRun | None:
        """The last outermost step, if ``graph`` is what became of its result."""
        last = self._last
        if last is None or last.error or last.group != self.group:
            return None
        same = graph is not None and graph is last.graph
        return last if same or last.stage in follows else None

    def _look(self, graph: Any, otherwise: GraphState) -> GraphState:
        if graph is not None:
            with self.diagnostics.surviving("taking a snapshot of a graph"):
                taken = snapshot(graph, self._memory, self.formats)
                if taken is not self._seen.snapshot:
                    copy = self._copy(graph) if self.runnable else None
                    self._seen = GraphState(taken, copy)
                return self._seen
        return otherwise

    def _copy(self, graph: Any) -> Any:
        try:
            return next(
                f.copy(graph) for f in self.formats if f.find(graph) is not None
            )
        except Exception:  # Between two passes, a graph may be out of order.
            return None

    def _fill_gap(
        self, earlier: PassRun, reached: GraphState, stage: str, now: float
    ) -> PassRun:
        """Add the step that no seam saw, from where ``earlier`` left the graph."""
        own = earlier is self.current
        name = earlier.name if own else BETWEEN
        gap = self._append(name, stage, earlier.latest, earlier.mark)
        gap.kind = "own" if own else "between"
        gap.latest, gap.seconds = reached, now - earlier.mark
        return gap

    def _append(
        self, name: str, stage: str, before: GraphState, began: float
    ) -> PassRun:
        step = PassRun(
            name=name,
            stage=stage,
            index=len(self.steps),
            depth=len(self._open),
            group=self.group,
            before=before,
            latest=before,
            began=began,
            mark=began,
        )
        self.steps.append(step)
        return step

    def _publish(self) -> None:
        for step in self.steps[len(self.records) :]:
            self.records.append(step.record())
            if step is not self._last:
                step.graph = step.subject = None
        if self.on_change is not None:
            with self.diagnostics.surviving("showing the recorded passes"):
                self.on_change(PassLog(tuple(self.records)))


def holds(outer: Any, graph: Any) -> bool:
    """Whether ``graph`` is a subgraph of the graph module ``outer``."""
    return (
        outer is not graph
        and isinstance(outer, fx.GraphModule)
        and isinstance(graph, fx.GraphModule)
        and any(module is graph for module in outer.modules())
    )
