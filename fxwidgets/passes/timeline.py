"""Nested pass runs, and the graph changes between them, as a flat list of records."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from torch import fx

from fxwidgets.diagnostics import DiagnosticLog, clipped
from fxwidgets.passes.node_cache import NodeCache
from fxwidgets.passes.snapshots import GraphFormat, snapshot
from fxwidgets.records.differences import Difference
from fxwidgets.records.graphs import Snapshot
from fxwidgets.records.passes import PassLog, PassRecord

BETWEEN = "between passes"
MAX_ERROR_TEXT = 4_000


class GraphState(NamedTuple):
    """A snapshot of a graph and, if requested, a runnable copy."""

    snapshot: Snapshot
    runnable: Any = None


_NO_GRAPH = GraphState(Snapshot("fx"))


@dataclass(eq=False, kw_only=True)
class PassRun:
    """One run of a pass. The code that runs it fills in the outcome.

    Attributes:
        graph: The live graph, to be replaced if the pass returns another.
        pass_: The callable, so that two seams do not record one call twice.
        latest: The graph as its last child left it, or as it was given.
        latest_at: The time at which ``latest`` was taken.
        on_subgraph: Whether it works on a subgraph of ``graph``.
        hides_nested: Whether to leave out any pipeline that it runs internally.
        is_container: Whether it only runs its children, which saves some snapshots.
        has_returned: Whether an error is now that of the graph that it left.
    """

    name: str
    stage: str
    index: int
    depth: int
    group: int
    before: GraphState
    latest: GraphState
    began: float
    latest_at: float
    graph: Any = None
    pass_: object = None
    on_subgraph: bool = False
    hides_nested: bool = False
    is_container: bool = False
    has_returned: bool = False
    doc: str | None = None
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
            self.doc,
            bool(self.error and self.has_returned) or None,
        )


@dataclass(eq=False)
class Timeline:
    """Snapshots the graph before and after each step, with the clock paused.

    Attributes:
        steps: Every pass run, in the order in which they began.
        records: One for each step, added when its outermost pass ends.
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
        self._paused_for = 0.0
        self.memory = NodeCache()
        self._seen = _NO_GRAPH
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
        """Record the block as a pass. An exception is recorded and re-raised."""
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
        """Begin a pass on ``graph``; if ``None``, on the pipeline's latest graph."""
        now = self._now()
        with self.paused():
            parent = self.current
            on_subgraph = parent is not None and has_subgraph(parent.graph, graph)
            graph = parent.graph if parent and on_subgraph else graph
            earlier = parent or self._continued(graph, follows)
            before = earlier.latest if earlier else _NO_GRAPH
            if not (parent and parent.is_container):
                before = self._capture(graph, before)
            stage = parent.stage if parent else stage
            if earlier and earlier.latest.snapshot != before.snapshot:
                self._fill_gap(earlier, before, stage, now)
            step = self._append(name, stage, before, now)
            step.graph, step.on_subgraph = graph, on_subgraph
            self._open.append(step)
        return step

    def end(self, step: PassRun, error: BaseException | None = None) -> None:
        """End a pass, and any inside it that an interrupt kept from ending."""
        if step not in self._open:
            return
        while self._open[-1] is not step:
            self.end(self._open[-1], error)
        now = self._now()
        with self.paused():
            has_children = self.steps[-1] is not step
            if error is not None:
                text = "".join(traceback.format_exception_only(error)).strip()
                step.error = clipped(text, MAX_ERROR_TEXT)
            if error is None or step.has_returned:
                graph = None if step.is_container else step.graph
                after = self._capture(graph, step.latest)
                if has_children and after.snapshot != step.latest.snapshot:
                    self._fill_gap(step, after, step.stage, now)
            else:
                after = step.before
                if has_children and self.steps[-1].error is None:
                    gap = self._fill_gap(step, step.latest, step.stage, now)
                    gap.error = step.error
            step.latest, step.seconds, step.latest_at = after, now - step.began, now
            self._open.pop()
            if parent := self.current:
                parent.latest, parent.latest_at = after, now
            else:
                self._last = step
                self._publish()

    def fail_inside(self, step: PassRun | None, error: BaseException) -> None:
        """End the passes inside ``step`` with ``error``, and record no more in it."""
        if step in self._open:
            while self._open[-1] is not step:
                self.end(self._open[-1], error)
            step.hides_nested = True

    def truncate(self, count: int) -> None:
        """Forget all but the first ``count`` steps. None may be open."""
        del self.steps[count:], self.records[count:]
        self._last = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Exclude the block from the time of every pass."""
        paused_for, start = self._paused_for, self.clock()
        try:
            yield
        finally:
            self._paused_for = paused_for + self.clock() - start

    def _now(self) -> float:
        return self.clock() - self._paused_for

    def _continued(self, graph: Any, follows: Sequence[str]) -> PassRun | None:
        """The last outermost step, if ``graph`` continues from its result."""
        last = self._last
        if last is None or last.error or last.group != self.group:
            return None
        same = graph is not None and graph is last.graph
        return last if same or last.stage in follows else None

    def _capture(self, graph: Any, fallback: GraphState) -> GraphState:
        if graph is not None:
            with self.diagnostics.surviving("taking a snapshot of a graph"):
                taken = snapshot(graph, self.memory, self.formats)
                if taken is not self._seen.snapshot:
                    copy = self._copy(graph) if self.runnable else None
                    self._seen = GraphState(taken, copy)
                return self._seen
        return fallback

    def _copy(self, graph: Any) -> Any:
        copies = (f.copy(graph) for f in self.formats if f.find(graph) is not None)
        try:
            return next(copies)
        except Exception:  # Between two passes, a graph may not be sorted.
            return None

    def _fill_gap(
        self, earlier: PassRun, reached: GraphState, stage: str, now: float
    ) -> PassRun:
        """Add a step for a change that no seam recorded, since ``earlier.latest``."""
        own = earlier is self.current
        name = earlier.name if own else BETWEEN
        gap = self._append(name, stage, earlier.latest, earlier.latest_at)
        gap.kind, gap.doc = ("own", earlier.doc) if own else ("between", None)
        gap.latest, gap.seconds = reached, now - earlier.latest_at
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
            latest_at=began,
        )
        self.steps.append(step)
        return step

    def _publish(self) -> None:
        for step in self.steps[len(self.records) :]:
            self.records.append(step.record())
            if step is not self._last:
                step.graph = step.pass_ = None
        if self.on_change is not None:
            with self.diagnostics.surviving("showing the recorded passes"):
                self.on_change(PassLog(tuple(self.records)))


def has_subgraph(outer: Any, graph: Any) -> bool:
    """Whether ``graph`` is a subgraph of the graph module ``outer``."""
    return (
        outer is not graph
        and isinstance(outer, fx.GraphModule)
        and isinstance(graph, fx.GraphModule)
        and any(module is graph for module in outer.modules())
    )
