"""What each pass of a pipeline did."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, overload

from fxwidgets.records.diagnostics import Diagnostics
from fxwidgets.records.differences import Difference
from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.display import Displayable
from fxwidgets.records.graphs import Snapshot
from fxwidgets.records.matching import diff_snapshots


@dataclass(frozen=True, repr=False)
class PassRecord(Displayable):
    """One step of a pipeline.

    Attributes:
        name: The class's or function's.
        stage: The pipeline, such as ``torch.export`` or ``ONNX optimiser``.
        depth: How many passes enclose it. A parent comes before its children, and the
            diffs of the records that have no children add up to the whole change.
        after: Equal to ``before`` if it raised.
        kind: ``own`` is a parent's work between its children, and ``between`` a change
            that no observed pass accounts for.
        error: The exception that it raised, as text.
        difference: The worst difference from the graph before it, if both were run.
        group: The index of the group of input sets that was being exported.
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

    @cached_property
    def diff(self) -> GraphDiff:
        return diff_snapshots(self.before, self.after)

    @property
    def changed(self) -> bool:
        return self.before is not self.after and bool(self.diff)

    @property
    def nodes_before(self) -> int:
        return len(self.before)

    @property
    def nodes_after(self) -> int:
        return len(self.after)


@dataclass(repr=False)
class PassLog(Displayable, Sequence[PassRecord]):
    """Passes in the order in which they began, nested ones included.

    It is not frozen: ``record_passes`` hands it out before there is anything in it.
    """

    records: tuple[PassRecord, ...] = ()
    diagnostics: Diagnostics = Diagnostics()  # noqa: RUF009 (frozen)

    @overload
    def __getitem__(self, index: int) -> PassRecord: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[PassRecord]: ...
    def __getitem__(self, index: int | slice) -> PassRecord | Sequence[PassRecord]:
        return self.records[index]

    def __len__(self) -> int:
        return len(self.records)
