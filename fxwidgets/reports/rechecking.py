"""Whether one run could have found a culprit or a limit that another run has."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import chain

from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.records.differences import Difference
from fxwidgets.records.limits import Effect, Limit
from fxwidgets.records.passes import USER_STAGE
from fxwidgets.records.report import Group, Outcome, Report
from fxwidgets.records.settings import Settings
from fxwidgets.records.shapes import ShapeSpec
from fxwidgets.reports.repairs import counted_fixes

_STAGES = list(Outcome)
_NOT_COMPARED = "did not compare results"

# These can pass the export, and then show only when the program runs.
_FOUND_BY_RUNNING = {
    Kind.SIZE_BRANCH,
    Kind.PYTHON_STATE,
    Kind.TRACED_CONSTANT,
    Kind.LOST_WRITE,
    Kind.NO_RUNTIME_KERNEL,
}


class Recheck:
    """Says why the run ``other`` could have missed what the run ``first`` found.

    A reason is worded to follow "the run", such as "did not compare results".
    ``None`` means that it made the same check.
    """

    def __init__(self, first: Report, other: Report) -> None:
        self._first, self._other = first, other
        self._sets = _comparable_input_sets(first, other)

    def why_missed(self, found: Culprit | Limit) -> str | None:
        reasons = self._limit(found) if isinstance(found, Limit) else self._fault(found)
        return next(reasons, None)

    def _fault(self, culprit: Culprit) -> Iterator[str]:
        first, other = self._first, self._other
        is_eager = first.outcome == Outcome.EAGER_FAILED
        yield from self._unfinished()
        yield from self._other_fixes
        if not is_eager:
            yield from self._other_exporter
        if _STAGES.index(other.outcome) < _STAGES.index(first.outcome):
            yield "failed at an earlier stage"
        if culprit.pass_name in self._passes[0] - self._passes[1]:
            yield f"did not run the pass `{culprit.pass_name}`"
        yield from self._other_failing_sizes
        was_run = first.outcome in (Outcome.RUN_FAILED, Outcome.MISMATCH)
        needs_run = was_run or culprit.difference or culprit.kind in _FOUND_BY_RUNNING
        if other.outcome == Outcome.OK:
            if needs_run and not other.compared:
                yield _NOT_COMPARED
        # Each pass is checked by itself, but a module's fault can be behind another.
        elif not (other.rest_exports or culprit.pass_name or self._passed(culprit)):
            yield "stopped at another fault"
        if needs_run:
            yield from self._looser_tolerance
            if first.settings and first.settings.dynamic_shapes:
                yield from self._no_probes()

    def _limit(self, limit: Limit) -> Iterator[str]:
        first, other = self._first, self._other
        groups = [g for i, g in enumerate(first.groups) if i in limit.groups]
        yield from self._unfinished()
        yield from self._other_fixes
        if other.settings is None:
            yield "is from a release that did not look for limits"
        yield from self._other_exporter
        later = [self._counterpart(group) for group in groups]
        if other.outcome != Outcome.OK and not all(
            group and group.outcome == Outcome.OK for group in later
        ):
            yield "failed, and only an export that passes has limits"
        yield from self._other_sizes(groups)
        if limit.effect != Effect.UNCHECKED:
            yield from self._no_probes()
            if first.compared and not all(group and group.compared for group in later):
                yield _NOT_COMPARED

    def _unfinished(self) -> Iterator[str]:
        if self._other.outcome in (Outcome.CRASHED, Outcome.INTERRUPTED):
            yield "did not finish"

    def _no_probes(self) -> Iterator[str]:
        first, other = self._first.settings, self._other.settings
        if first and first.probe and not (other and other.probe):
            yield "did not probe other sizes"

    def _passed(self, culprit: Culprit) -> bool:
        """Whether ``other`` got past the stage at which the culprit fails."""
        first, other = self._first.outcome, self._other.outcome
        is_hidden = culprit.difference or culprit.kind in _FOUND_BY_RUNNING
        return not is_hidden and _STAGES.index(other) > _STAGES.index(first)

    @cached_property
    def _passes(self) -> list[set[str]]:
        return [
            {record.name for record in r.passes} for r in (self._first, self._other)
        ]

    @cached_property
    def _other_fixes(self) -> list[str]:
        """With a fix that ``first`` lacks, ``other`` ran different code."""
        shared = {(fix.diff, fix.code) for fix in self._first.fixes}
        own = [fix for fix in self._other.fixes if (fix.diff, fix.code) not in shared]
        return [f"had {counted_fixes(own)} applied"] if own else []

    @cached_property
    def _other_exporter(self) -> list[str]:
        first, other = self._first, self._other
        if first.exporter != other.exporter:
            return [f"used {other.exporter_title}, not {first.exporter_title}"]
        reasons = [*_other_options(first, other)]
        if other.outcome not in (Outcome.EAGER_FAILED, Outcome.EXPORT_FAILED):
            records = (r for r in first.passes if r.stage == USER_STAGE)
            own = (r.name for r in records if r.kind == "pass")
            left_out = (name for name in own if name not in self._passes[1])
            reasons += [f"did not run the pass `{name}`" for name in left_out]
        return reasons

    @cached_property
    def _other_failing_sizes(self) -> list[str]:
        failed = [group for group in self._first.groups if group.outcome != Outcome.OK]
        everything = Group(input_sets=[*range(len(self._first.inputs))])
        return [*self._other_sizes(failed or [everything])]

    def _other_sizes(self, groups: Sequence[Group]) -> Iterator[str]:
        first, other = self._first, self._other
        keys, indices = self._sets
        for index in chain.from_iterable(group.input_sets for group in groups):
            if index in keys and keys[index] not in indices:
                yield f"had no input set like `{first.inputs[index]}`"
        for group in groups:
            later = self._counterpart(group)
            if later and _dynamic_axes(group.shapes) - _dynamic_axes(later.shapes):
                yield "fixed an axis that was dynamic"
        declared = first.settings and first.settings.dynamic_shapes
        if declared and other.settings and other.settings.dynamic_shapes != declared:
            yield "had other `dynamic_shapes`"

    def _counterpart(self, group: Group) -> Group | None:
        """The group of ``other`` that has the first input set of ``group``."""
        keys, indices = self._sets
        same = {indices.get(keys.get(index)) for index in group.input_sets[:1]}
        return next((g for g in self._other.groups if same & {*g.input_sets}), None)

    @cached_property
    def _looser_tolerance(self) -> list[str]:
        """An error that passes now and would have failed then shows nothing."""
        earlier = (d for group in self._first.groups for d in group.differences)
        failed = {d.name: d for d in earlier if not d.close}
        passed = (d for g in self._other.groups for d in g.differences if d.close)
        reasons = (_looser(failed[d.name], d) for d in passed if d.name in failed)
        return [*filter(None, reasons)]


def _looser(was: Difference, now: Difference) -> str | None:
    """Why the rule that ``was`` failed could fail ``now`` too."""
    exceeds = now.absolute > was.atol and now.relative > was.rtol
    if was.min_sqnr is not None:
        if now.sqnr is not None and now.sqnr < was.min_sqnr:
            return f"compared `{now.name}` with a lower `min_sqnr`"
    elif now.sqnr is not None and exceeds and not was.problem:
        return f"judged `{now.name}` by its SQNR, and not element by element"
    elif (now.atol > was.atol or now.rtol > was.rtol) and exceeds:
        return f"compared `{now.name}` with a looser tolerance"
    return None


def _other_options(first: Report, other: Report) -> Iterator[str]:
    was, now = _options(first), _options(other)
    for name in sorted({*was, *now}):
        if not (first.settings and other.settings):
            yield f"may differ in `{name}`, which the older report does not record"
        elif name not in now:
            yield f"did not have `{name}={was[name]}`"
        elif was.get(name) != now[name]:
            yield f"had `{name}={now[name]}`"


def _options(report: Report) -> dict[str, str]:
    settings = report.settings or Settings()
    precision = {"quantizer": settings.quantizer, "reference": settings.reference}
    return {**settings.exporter_kwargs, **{k: v for k, v in precision.items() if v}}


def _comparable_input_sets(
    first: Report, other: Report
) -> tuple[dict[int, Hashable], dict[Hashable, int]]:
    """A key for each input set of ``first``, and those that ``other`` ran, by key."""
    was, now = _input_keys(first), _input_keys(other)
    if len(was) < len(first.inputs) or len(now) < len(other.inputs):
        was, now = dict(enumerate(first.inputs)), dict(enumerate(other.inputs))
    ran = {index for group in other.groups for index in group.input_sets} or now
    keys = {index: key for index, key in was.items() if 0 <= index < len(first.inputs)}
    return keys, {key: index for index, key in now.items() if index in ran}


def _input_keys(report: Report) -> dict[int, Hashable]:
    """Each input set's shapes and constants, whatever the arguments are called.

    ``report.inputs`` has the arguments' names, and lacks the sizes inside a cache.
    """
    calls = report.modules[""].calls if "" in report.modules else ()
    return {
        call.input_set: (
            *sorted((tensor.dtype, tensor.shape) for tensor in call.inputs),
            *sorted(text for _, text in call.other_inputs),
        )
        for call in reversed(calls)
    }


def _dynamic_axes(spec: ShapeSpec | None) -> set[tuple[int, int]]:
    """Each dynamic axis, with the position of its tensor."""

    def tensors(spec: ShapeSpec) -> Iterator[ShapeSpec]:
        if spec.form == "tensor":
            yield spec
        for child in spec.children:
            yield from tensors(child)

    numbered = enumerate(tensors(spec) if spec else ())
    return {(at, axis) for at, tensor in numbered for axis in tensor.dynamic}
