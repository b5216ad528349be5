"""What changed between two runs."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from textwrap import indent
from typing import Literal, TypeVar

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.diffing.matching import diff_snapshots
from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.display import Displayable
from fxwidgets.records.graphs import Snapshot
from fxwidgets.records.limits import Limit
from fxwidgets.records.modules import Call, ModuleTree, TensorInfo
from fxwidgets.records.notation import tensor_type
from fxwidgets.records.passes import USER_STAGE
from fxwidgets.records.report import Report
from fxwidgets.records.tables import DataFrame, frame, text_table
from fxwidgets.reports.file_format import load_report
from fxwidgets.reports.rechecking import Recheck
from fxwidgets.reports.repairs import counted_fixes
from fxwidgets.reports.verdict import headline, mark

MAX_PRINTED_ITEMS = 20

Found = TypeVar("Found", Culprit, Limit)

_EAGER = "the eager run"
_SHAPE_COLUMNS = ("module", "input_set", "call", "side", "tensor", "before", "after")


@dataclass(frozen=True, slots=True)
class ShapeChange:
    """A tensor that enters or leaves a module with a different shape or dtype.

    Attributes:
        call: Which of the module's calls on that input set.
        before: ``None`` if there was no such tensor; likewise ``after``.
    """

    module: str
    input_set: int
    call: int
    side: Literal["input", "output"]
    tensor: str
    before: str | None
    after: str | None


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Displayable):
    """The result of ``compare_reports``.

    Attributes:
        fixed: The culprits of ``before`` that ``after`` checked and does not have.
        repaired: Those that a fix of ``after`` removes. The model still has them.
        unchecked: Those that ``after`` lacks but could not have found.
        remaining: The culprits that both have, taken from ``after``.
        gone_limits: As ``fixed``, for limits; likewise the other three lists of them.
        versions: Each one that differs, with its value before and after.
        diff: The diff of the two runs' graphs; ``None`` if either has none.
        stages: The pipeline stage that each of those graphs is from.
    """

    before: Report
    after: Report
    fixed: list[Culprit]
    unchecked: list[Culprit]
    remaining: list[Culprit]
    new: list[Culprit]
    shapes: list[ShapeChange]
    added_modules: list[str]
    removed_modules: list[str]
    versions: dict[str, tuple[str | None, str | None]]
    diff: GraphDiff | None
    stages: tuple[str, str] | None
    repaired: list[Culprit] = field(default_factory=list)
    gone_limits: list[Limit] = field(default_factory=list)
    unchecked_limits: list[Limit] = field(default_factory=list)
    remaining_limits: list[Limit] = field(default_factory=list)
    new_limits: list[Limit] = field(default_factory=list)

    def why_unchecked(self, found: Culprit | Limit) -> str | None:
        """Why ``after`` could not have found this culprit or limit of ``before``."""
        reason = self._recheck.why_missed(found)
        return reason and f"the later run {reason}"

    def to_frame(self) -> DataFrame:
        """A row for each shape that changed."""
        return frame(_SHAPE_COLUMNS, self._shape_rows())

    def findings(self) -> list[tuple[str, list[str]]]:
        """Each heading that has something under it, with its lines."""
        unchecked: list[Culprit | Limit] = [*self.unchecked, *self.unchecked_limits]
        lists = {
            "Fixes applied": [*self._fix_lines()],
            "Fixed": [*map(_line, self.fixed)],
            "Gone only with the fixes": [*map(_line, self.repaired)],
            "New": [*self._new_lines()],
            "Still at fault": [*map(_line, self.remaining)],
            "Limits gone": [*map(_line, self.gone_limits)],
            "New limits": [*self._new_limit_lines()],
            "Limits that remain": [*map(_line, self.remaining_limits)],
            "Not checked this time": [
                f"{_line(found)}: {self.why_unchecked(found)}" for found in unchecked
            ],
            "Assumed": self._assumptions(),
            "Versions": [f"{k}: {a} → {b}" for k, (a, b) in self.versions.items()],
            "Modules added": self.added_modules,
            "Modules removed": self.removed_modules,
        }
        return [(title, lines) for title, lines in lists.items() if lines]

    @cached_property
    def _recheck(self) -> Recheck:
        return Recheck(self.before, self.after)

    def _fix_lines(self) -> Iterator[str]:
        for name, report in (("earlier", self.before), ("later", self.after)):
            if report.fixes:
                yield (
                    f"The {name} run has {counted_fixes(report.fixes)} applied. "
                    "Its verdict is not that of the model as it is."
                )

    def _new_lines(self) -> Iterator[str]:
        covered = _removed_faults(self.before)
        for culprit in self.new:
            doubt = ": it is older, but the earlier run had a fix for it"
            yield _line(culprit) + (doubt if _fault(culprit) in covered else "")

    def _new_limit_lines(self) -> Iterator[str]:
        backwards = Recheck(self.after, self.before)
        for limit in self.new_limits:
            reason = backwards.why_missed(limit)
            doubt = f": it may be older, since the earlier run {reason}"
            yield _line(limit) + (doubt if reason else "")

    def _assumptions(self) -> list[str]:
        if not self.fixed or (self.before.settings and self.after.settings):
            return []
        return [
            "Both runs had the same `exporter_kwargs` and declared ranges. A report "
            "from an older release does not record them."
        ]

    def _shape_rows(self) -> list[list[object]]:
        return [[getattr(s, column) for column in _SHAPE_COLUMNS] for s in self.shapes]

    def __str__(self) -> str:
        sides = (("Before:", self.before), ("After: ", self.after))
        parts = [f"{side} {mark(r)} {headline(r)}" for side, r in sides]
        for title, lines in self.findings():
            rest = len(lines) - MAX_PRINTED_ITEMS
            shown = [*lines[:MAX_PRINTED_ITEMS], *([f"… {rest:,} more"] * (rest > 0))]
            parts += [f"{title}:", indent("\n".join(shown), "  ")]
        if self.shapes:
            rows = [[row[0] or "(root)", *row[1:]] for row in self._shape_rows()]
            parts += ["Shapes:", indent(text_table(_SHAPE_COLUMNS, rows), "  ")]
        caption = graphs_caption(self)
        if self.diff is None:
            parts.append(caption)
        else:
            parts += [f"{caption}:", indent(str(self.diff), "  ")]
        return "\n".join(parts)


def compare_reports(
    before: Report | str | os.PathLike[str], after: Report | str | os.PathLike[str]
) -> Comparison:
    """Show what a change of model, exporter or torch did. Each may be a saved file.

    A culprit is the same one if its kind, module, operator and pass are, so editing
    the lines above it does not make it new. A culprit is fixed, and a limit gone, only
    if the later run could have found it: with the same exporter, passes and sizes.
    One that only a fix of ``repair`` removes is ``repaired``, not ``fixed``.

    >>> import torch
    >>> from fxwidgets import explore
    >>> narrow, wide = (
    ...     explore(torch.nn.Linear(4, width), torch.ones(3, 4), progress=False)
    ...     for width in (2, 5)
    ... )
    >>> [(s.before, s.after) for s in compare_reports(narrow, wide).shapes]
    [('f32[3, 2]', 'f32[3, 5]')]
    """
    old, new = _report(before, "before"), _report(after, "after")
    missing, _ = _split(old.culprits, new.culprits, _fault)
    covered = _removed_faults(new)
    repaired = [culprit for culprit in missing if _fault(culprit) in covered]
    missing = [culprit for culprit in missing if _fault(culprit) not in covered]
    added, remaining = _split(new.culprits, old.culprits, _fault)
    missing_limits, _ = _split(old.limits, new.limits, _wording, _cause)
    added_limits, remaining_limits = _split(new.limits, old.limits, _wording, _cause)
    why_missed = Recheck(old, new).why_missed
    diff, stages = _graph_diff(old, new)
    packages = dict.fromkeys([*old.versions, *new.versions])
    versions = {p: (old.versions.get(p), new.versions.get(p)) for p in packages}
    return Comparison(
        before=old,
        after=new,
        fixed=[culprit for culprit in missing if not why_missed(culprit)],
        unchecked=[culprit for culprit in missing if why_missed(culprit)],
        repaired=repaired,
        remaining=remaining,
        new=added,
        gone_limits=[limit for limit in missing_limits if not why_missed(limit)],
        unchecked_limits=[limit for limit in missing_limits if why_missed(limit)],
        remaining_limits=remaining_limits,
        new_limits=added_limits,
        shapes=list(_shape_changes(old.modules, new.modules)),
        added_modules=[path for path in new.modules if path not in old.modules],
        removed_modules=[path for path in old.modules if path not in new.modules],
        versions={name: pair for name, pair in versions.items() if pair[0] != pair[1]},
        diff=diff,
        stages=stages,
    )


def graphs_caption(comparison: Comparison) -> str:
    """Which graphs ``comparison.diff`` compares, or why there is no diff."""
    if comparison.stages is None:
        return "The graphs are not compared: a run did not get as far as one."
    return "The graphs after " + " and after ".join(dict.fromkeys(comparison.stages))


def _report(given: object, name: str) -> Report:
    if isinstance(given, str | os.PathLike):
        return load_report(given)
    if not isinstance(given, Report):
        raise TypeError(
            f"{name} must be a Report or the path of a saved one, not "
            f"{type(given).__name__}. For an ExportExplorer, pass explorer.report."
        )
    return given


def _split(
    found: list[Found], others: list[Found], *keys: Callable[[Found], Hashable]
) -> tuple[list[Found], list[Found]]:
    """Those that ``others`` lacks, and those that it has too, by any of the keys."""
    own: list[Found] = found
    for key in keys:
        own, others = _unmatched(own, others, key), _unmatched(others, own, key)
    unmatched = {*map(id, own)}
    return own, [each for each in found if id(each) not in unmatched]


def _unmatched(
    found: list[Found], others: list[Found], key: Callable[[Found], Hashable]
) -> list[Found]:
    left = Counter(map(key, others))
    own = []
    for each in found:
        left[key(each)] -= 1
        if left[key(each)] < 0:
            own.append(each)
    return own


def _fault(culprit: Culprit) -> Hashable:
    return culprit.kind, culprit.module, culprit.op, culprit.pass_name


def _removed_faults(report: Report) -> set[Hashable]:
    return {_fault(culprit) for fix in report.fixes for culprit in fix.culprits}


def _wording(limit: Limit) -> Hashable:
    return limit.module, limit.text


def _cause(limit: Limit) -> Hashable:
    """The code behind a limit, since its words can differ with the inputs."""
    if limit.excerpt is None:
        return _wording(limit)
    lines = dict(enumerate(limit.excerpt.lines, limit.excerpt.first_line))
    return limit.module, lines.get(limit.line or 0, limit.text).strip()


def _shape_changes(old: ModuleTree, new: ModuleTree) -> Iterator[ShapeChange]:
    for path in (path for path in old if path in new):
        olds, news = _numbered(old[path].calls), _numbered(new[path].calls)
        for key in (key for key in olds if key in news):
            before, after = olds[key], news[key]
            for name, was, now in _differing(before.inputs, after.inputs):
                yield ShapeChange(path, *key, "input", name, was, now)
            if not (before.raised or after.raised):
                for name, was, now in _differing(before.outputs, after.outputs):
                    yield ShapeChange(path, *key, "output", name, was, now)


def _numbered(calls: tuple[Call, ...]) -> dict[tuple[int, int], Call]:
    """Calls by their input set and their index among its calls."""
    counts: Counter[int] = Counter()
    numbered = {}
    for call in calls:
        numbered[call.input_set, counts[call.input_set]] = call
        counts[call.input_set] += 1
    return numbered


def _differing(
    olds: tuple[TensorInfo, ...], news: tuple[TensorInfo, ...]
) -> Iterator[tuple[str, str | None, str | None]]:
    """The name of each tensor whose type differs, and both types."""
    was = {t.name: tensor_type(t.dtype, t.shape) for t in olds}
    now = {t.name: tensor_type(t.dtype, t.shape) for t in news}
    if len(was) == len(now) and was.keys() != now.keys():  # An argument was renamed.
        was = dict(zip(now, was.values(), strict=True))
    for name in was | now:
        if was.get(name) != now.get(name):
            yield name, was.get(name), now.get(name)


def _graph_diff(
    old: Report, new: Report
) -> tuple[GraphDiff | None, tuple[str, str] | None]:
    """Diff each run's last graph; with one exporter, the last stage that both have."""
    olds, news = _stage_results(old), _stage_results(new)
    if not (olds and news):
        if not (old.traced_graph and new.traced_graph):
            return None, None
        olds, news = {_EAGER: old.traced_graph}, {_EAGER: new.traced_graph}
    shared = [stage for stage in olds if stage in news]
    # The user's passes are a change to be seen, even if only one run has them.
    ends = [*olds][-1], [*news][-1]
    if shared and old.exporter == new.exporter and USER_STAGE not in ends:
        ends = shared[-1], shared[-1]
    return diff_snapshots(olds[ends[0]], news[ends[1]]), ends


def _stage_results(report: Report) -> dict[str, Snapshot]:
    """The graph that each stage of the first group left, the latest last."""
    results: dict[str, Snapshot] = {}
    for record in report.passes:
        if not (record.group or record.depth or record.error) and record.after:
            results.pop(record.stage, None)
            results[record.stage] = record.after
    return results


def _line(found: Culprit | Limit) -> str:
    if isinstance(found, Limit):
        facts = filter(None, (found.label, found.module, found.where))
        return f"{found.text} ({', '.join(facts)})"
    where = f" ({found.where})" if found.where else ""
    return f"{found.title} {found.reason}{where}"
