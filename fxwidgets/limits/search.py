"""All the limits of one export that passed its check."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from fxwidgets.checking.calling import LoadedProgram
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.guards import FixedAxisError
from fxwidgets.eager.dimensions import Axis
from fxwidgets.limits import building
from fxwidgets.limits.causes import Causes
from fxwidgets.limits.conditions import Condition, conditions_of
from fxwidgets.limits.directions import SizeSpace
from fxwidgets.limits.draws import frozen_draws
from fxwidgets.limits.probing import Probe, ProbeOutcome, Prober
from fxwidgets.limits.resizing import scaling
from fxwidgets.limits.size_search import Failure, SizeSearch
from fxwidgets.limits.tracer_guards import recover_guards
from fxwidgets.records.limits import CheckedAxis, Limit

SHARE_OF_EXPORT = 0.2
MIN_SECONDS = 2.0
MIN_WIDENING_SECONDS = 0.5

_FACTORS = (-1, 100, 0.01, 0)


@dataclass(frozen=True)
class LimitResult:
    """What the search found.

    Attributes:
        faults: A failed probe for each cause of failure inside a declared range.
        fixed_axis: Set if the export specialised an axis that was declared dynamic.
    """

    limits: list[Limit] = field(default_factory=list)
    checked: tuple[CheckedAxis, ...] = ()
    faults: list[Probe] = field(default_factory=list)
    fixed_axis: FixedAxisError | None = None
    notes: list[str] = field(default_factory=list)


def find_limits(
    context: RunContext,
    result: ExportResult,
    loaded: LoadedProgram,
    names: Mapping[Axis, str],
    export_seconds: float,
) -> LimitResult:
    """Read the export's guards and warnings, and probe its program."""
    space, causes = SizeSpace(result.request, names), Causes(context, result)
    if space.example:
        recover_guards(context, result, causes)
    conditions, share = conditions_of(result), SHARE_OF_EXPORT * export_seconds
    prober = Prober(context, result, loaded, space, max(share, MIN_SECONDS))
    search = SizeSearch(
        space,
        [] if context.target.capture.recompiles else conditions,
        prober,
        causes,
        enforces_guards=loaded.program.is_eager,
    )
    search.run()
    frozen = [*_value_failures(prober, causes, search.failures)]
    with prober.limited_to(max(share / 2, MIN_WIDENING_SECONDS)):
        search.widen()
    search.narrow()

    by_cause, checked = _by_cause([*search.failures, *frozen]), _checked(space, prober)
    faults = ([f.probe for f in each if _is_fault(space, f)] for each in by_cause)
    is_final = _are_final(context, result, is_probed=prober.is_enabled)
    return LimitResult(
        limits=[
            *(building.from_failures(space, each) for each in by_cause),
            *building.from_draws(frozen_draws(context, result.request, loaded)),
            *loaded.program.limits(context.target.options),
        ],
        checked=checked if result.compared else (),
        faults=[probes[0] for probes in faults if probes],
        fixed_axis=_fixed_axis(space, conditions, checked) if is_final else None,
        notes=[*building.untried_notes(search.untried)] if prober.is_enabled else [],
    )


def _by_cause(failures: Sequence[Failure]) -> list[list[Failure]]:
    found: dict[Hashable, list[Failure]] = defaultdict(list)
    for failure in failures:
        found[failure.cause.key].append(failure)
    return [*found.values()]


def _are_final(context: RunContext, result: ExportResult, *, is_probed: bool) -> bool:
    """Whether the guards are the program's own, unless a probe has shown otherwise.

    Those of TorchScript are recovered, and a retry may drop those of the first capture.
    """
    observer = result.observer
    is_captured = observer.captured is not None and (
        observer.captures == 1 or is_probed
    )
    return is_captured or context.target.capture.recompiles


def _value_failures(
    prober: Prober, causes: Causes, known: Sequence[Failure]
) -> Iterator[Failure]:
    """Confirm each frozen value by changing the inputs' values, if sizes did not."""
    confirmed = {failure.cause.key for failure in known}
    pending = {c.key: c for c in causes.frozen_values if c.key not in confirmed}
    probe = Probe(ProbeOutcome.UNTRIED, {})
    for factor in _FACTORS:
        if not pending:
            return
        probe = prober.with_values(scaling(factor))
        if probe.failed and (cause := pending.pop(causes.of(probe, ()).key, None)):
            yield Failure(cause, probe)
    untried = Probe(ProbeOutcome.UNTRIED, {}, why_untried=probe.why_untried)
    yield from (Failure(cause, untried) for cause in pending.values())


def _is_fault(space: SizeSpace, failure: Failure) -> bool:
    """Whether the user declared that the export holds at the sizes that failed."""
    condition, probe = failure.cause.condition, failure.probe
    return (
        probe.failed
        and bool(probe.moves)
        and not failure.cause.freezes_value
        and all(
            d.declared.has_range
            or (d.declared.must_vary and condition and condition.fixes(space, d))
            for d in probe.moves
        )
    )


def _fixed_axis(
    space: SizeSpace, conditions: Sequence[Condition], checked: Sequence[CheckedAxis]
) -> FixedAxisError | None:
    varied = {axis.name for axis in checked if len(axis.sizes) > 1}
    for direction in space.directions:
        is_suspect = direction.declared.must_vary and direction.name not in varied
        if is_suspect and any(each.fixes(space, direction) for each in conditions):
            return FixedAxisError(
                f"`{direction.name}` was declared dynamic, and the exporter fixed it "
                f"at {direction.start}."
            )
    return None


def _checked(space: SizeSpace, prober: Prober) -> tuple[CheckedAxis, ...]:
    """The sizes that agreed. Steps vary with the clock, so only the last is kept."""
    values = {d.name: {*d.seen} for d in space.directions}
    agreed = [p for p in prober.probes.values() if p.outcome is ProbeOutcome.AGREES]
    for probe in sorted(agreed, key=lambda p: (p.is_step, -sum(p.moves.values()))):
        coupled = (d.followers(value).items() for d, value in probe.moves.items())
        for direction, value in chain(probe.moves.items(), *coupled):
            own = set() if direction.partner else values[direction.name]
            if not probe.is_step or value > max(own, default=0):
                own.add(value)
    return tuple(CheckedAxis(name, (*sorted(own),)) for name, own in values.items())
