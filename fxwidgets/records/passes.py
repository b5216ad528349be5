"""What each pass of a pipeline did."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.diagnostics import Diagnostics
from fxwidgets.records.differences import Difference
from fxwidgets.records.diffing.effects import effect_of, rules_in
from fxwidgets.records.diffing.matching import diff_snapshots
from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.display import Displayable, RecordList
from fxwidgets.records.graphs import Snapshot
from fxwidgets.records.live import live
from fxwidgets.records.notation import counted
from fxwidgets.records.pass_titles import title_and_purpose
from fxwidgets.records.tables import DataFrame, frame, text_table

USER_STAGE = "your passes"
QUANTIZATION_STAGE = "quantisation"


@dataclass(frozen=True, repr=False)
class PassRecord(Displayable):
    """One step of a pipeline.

    Attributes:
        name: The name of its class or function.
        stage: The pipeline, such as ``torch.export`` or ``ONNX optimiser``.
        depth: How many passes enclose it. A parent comes before its children, and the
            diffs of the records that have no children add up to the whole change.
        after: Equal to ``before`` if it raised.
        kind: ``own`` is a parent's work between its children, and ``between`` a change
            that no observed pass accounts for.
        error: The exception that it, or the graph that it left, raised, as text.
        difference: The worst difference from the graph before it, if both were run.
        group: The index of the group of input sets that was being exported.
        result: What it found, if it is an ``Analysis``. It is not saved.
        doc: The first sentence of its docstring.
        broke_graph: Whether it returned, and ``error`` is that of its graph.
    """

    name: str
    stage: str
    depth: int
    seconds: float
    before: Snapshot
    after: Snapshot
    kind: Literal["pass", "own", "between"] = "pass"
    error: str | None = None
    difference: Difference | None = None
    group: int = 0
    result: Any = live()
    doc: str | None = None
    broke_graph: bool | None = None

    @cached_property
    def diff(self) -> GraphDiff:
        return diff_snapshots(self.before, self.after)

    @property
    def changed(self) -> bool:
        if self.nodes_before != self.nodes_after:
            return True
        return self.before is not self.after and bool(self.diff)

    @property
    def nodes_before(self) -> int:
        return len(self.before)

    @property
    def nodes_after(self) -> int:
        return len(self.after)

    @property
    def nodes_per_second(self) -> float | None:
        """The node count of the larger of its two graphs, divided by its time."""
        nodes = max(self.nodes_before, self.nodes_after)
        return nodes / self.seconds if self.seconds > 0 else None

    @property
    def title(self) -> str:
        """The name, with a suffix if this is a parent's work between its children."""
        return f"{self.name} (own work)" if self.kind == "own" else self.name

    @property
    def plain_title(self) -> str:
        """Such as ``Fold constants``; the name, for a pass that is not a known one."""
        return self._known[0] if self._known else self.title

    @property
    def purpose(self) -> str | None:
        """A sentence on what it does and why: for an unknown pass, its docstring's."""
        return self._known[1] if self._known else self.doc

    @cached_property
    def effect(self) -> str:
        """What it did, such as ``folded 2 BatchNormalization into Conv``."""
        return effect_of(self.diff) if self.changed else "changed nothing"

    @property
    def rules(self) -> dict[str, int]:
        """The rewrite rules that it applied, and how often."""
        return rules_in(self.diff) if self.changed else {}

    @property
    def _known(self) -> tuple[str, str] | None:
        if self.stage == USER_STAGE and self.kind != "between":
            return None  # Its name may be that of a known one by chance.
        return title_and_purpose(self.name, self.stage, self.kind)

    @property
    def findings(self) -> list[str]:
        """What went wrong, if anything did, a line for each."""
        wrong = self.difference is not None and not self.difference.close
        raised = [self.error.partition("\n")[0]] if self.error else []
        return [*raised, *([str(self.difference)] if wrong else [])]

    def __str__(self) -> str:
        heading = f"{self.title} ({self.stage}, {self.seconds * 1000:,.1f} ms)"
        return "\n".join([heading, *self.findings, str(self.diff)])


@dataclass(repr=False)
class PassLog(RecordList[PassRecord]):
    """Passes in the order in which they began, nested ones included.

    It is not frozen: ``record_passes`` hands it out before there is anything in it.

    Attributes:
        culprits: The passes given to ``run_passes`` that failed or changed results.
        graph_module: The graph that ``run_passes`` ended with. It is not saved.
    """

    records: tuple[PassRecord, ...] = ()
    diagnostics: Diagnostics = Diagnostics()  # noqa: RUF009 (frozen)
    culprits: list[Culprit] = field(default_factory=list)
    graph_module: Any = live()

    def leaves(self) -> list[int]:
        """The indices of childless records, whose diffs add up to the whole change."""
        depths = [record.depth for record in self.records]
        pairs = zip(depths, [*depths[1:], 0], strict=False)
        return [i for i, (depth, following) in enumerate(pairs) if following <= depth]

    def to_frame(self) -> DataFrame:
        """A row for each record, including passes that changed nothing."""
        columns = ["name", "stage", "kind", "depth", "group", "changed", "seconds"]
        columns += ["nodes_before", "nodes_after", "nodes_per_second", "error"]
        rows = (
            [
                *(getattr(record, name) for name in columns),
                len(record.diff.added) if record.changed else 0,
                len(record.diff.removed) if record.changed else 0,
                record.difference and record.difference.absolute,
            ]
            for record in self.records
        )
        return frame([*columns, "added", "removed", "max_error"], rows)

    def __str__(self) -> str:
        if not self.records:
            return "No passes were recorded."
        rows = [
            (
                index,
                "  " * r.depth + r.title,
                r.stage,
                f"{r.nodes_before:,} → {r.nodes_after:,}",
                f"{r.seconds * 1000:,.1f}",
                r.nodes_per_second and f"{r.nodes_per_second:,.0f}",
                "; ".join([*([r.diff.summary()] if r.changed else []), *r.findings]),
            )
            for index, r in enumerate(self.records)
            if r.changed or r.findings
        ]
        columns = ["", "pass", "stage", "nodes", "ms", "nodes/s", "change"]
        parts = [text_table(columns, rows)] if rows else []
        if idle := len(self.records) - len(rows):
            parts.append(f"{counted(idle, 'pass', 'passes')} changed nothing.")
        return "\n".join([*parts, *map(str, self.culprits)])
