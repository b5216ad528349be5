"""Guards and runtime assertions that the example meets and another input breaks."""

from collections.abc import Sequence

from fxwidgets.blame.locators.dims import narrowing_guards
from fxwidgets.blame.locators.exceptions import located
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.guards import FixedAxisError, Guards
from fxwidgets.checking.observer import Guard
from fxwidgets.compat.errors import breaks_assertion, is_constraint_error
from fxwidgets.faults import catalogue
from fxwidgets.records.report import Outcome


def broken_guard(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """A guard made the export fail, or makes the program reject an input set."""
    guards = Guards(result)
    suspects = guards.broken(result.failed_set)
    if result.outcome == Outcome.EXPORT_FAILED:
        is_fixed = isinstance(result.error, FixedAxisError)
        if not (is_fixed or is_constraint_error(result.error)):
            return []
        # The guards that may have made torch refuse the specification, likeliest first.
        dynamic = [guard for guard in result.observer.guards if guards.names(guard)]
        fixing = [guard for guard in dynamic if _fixes_a_size(guard)]
        if not (fixing or suspects) and (found := narrowing_guards(search, result)):
            return found
        suspects = fixing or suspects or [guard for guard in dynamic if guard.is_direct]
    if not suspects:
        return []
    return findings_in_module(search, result, suspects[0], guards.broken(None))


def findings_in_module(
    search: ModuleSearch, result: ExportResult, first: Guard, broken: Sequence[Guard]
) -> list[Finding]:
    """Those at a guard and at its module's other lines, which a stub would hide."""
    by_line = {first.place.location: first}
    for guard in broken:
        is_beside = guard.place.modules == first.place.modules and guard.place.call
        if is_beside and guard.is_direct and first.is_direct:
            by_line.setdefault(guard.place.location, guard)
    return [f for guard in by_line.values() for f in finding_at(search, result, guard)]


def _fixes_a_size(guard: Guard) -> bool:
    """Unlike ``n % 2 == 0``, which is an equality too."""
    return guard.condition.specialises and not any(
        guard.condition.value({symbol: factor * size})
        for symbol, size in guard.sizes.items()
        for factor in (2, 3)
    )


def broken_assertion(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """An input set breaks a runtime assertion on an unbacked symbol."""
    for guard in result.observer.guards:
        condition = guard.condition.expression
        if breaks_assertion(result.error, condition):
            fault = catalogue.BROKEN_RUNTIME_ASSERTION.format(
                condition=condition, input_set=result.failed_set
            )
            evidence = f"The export added the runtime assertion {condition} here."
            return located(search, result, guard.place, fault, evidence)
    return []


def finding_at(
    search: ModuleSearch, result: ExportResult, guard: Guard
) -> list[Finding]:
    guards = Guards(result)
    condition = guard.condition.text(guards.names(guard))
    evidence = f"The export added the guard {condition} here."
    is_fixed = _fixes_a_size(guard) and not guard.is_branch
    if any(axis is None for _, axis in guards.input_axes(guard).values()):
        fault = catalogue.SPECIALISED_INT if is_fixed else catalogue.INT_BRANCH
    elif guard.is_direct:
        fault = catalogue.SPECIALISED if is_fixed else catalogue.SIZE_BRANCH
    elif is_fixed:
        fault = catalogue.SPECIALISED_BY_OPERATOR.format(condition=condition)
    else:
        fault = catalogue.SIZE_BRANCH_IN_OPERATOR.format(condition=condition)
    return located(search, result, guard.place, fault, evidence)
