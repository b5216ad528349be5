"""Guards on an int argument that the user declared dynamic."""

from fxwidgets.blame.locators.exceptions import located
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.compat.errors import is_constraint_error
from fxwidgets.eager.declarations import leaves_of
from fxwidgets.faults import catalogue


def guarded_integer(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """A guard fixes a dynamic int, or excludes its value in the failed input set."""
    request, failed = result.request, result.failed_set
    if not request.integers or (
        failed is None and not is_constraint_error(result.error)
    ):
        return []
    example = leaves_of(request.sample)
    other = example if failed is None else leaves_of(request.input_sets[failed])
    # A symbol that is no tensor's size is known only by its value in the example.
    moves = {example[at]: other[at] for at in request.integers}
    sizes = result.observer.symbolic.symbols()
    for guard in result.observer.guards:
        own = {
            s: moves[n] for s, n in guard.sizes.items() if n in moves and s not in sizes
        }
        condition = guard.condition
        is_broken = condition.value(guard.sizes | own) == 0
        if own and (condition.specialises if failed is None else is_broken):
            is_fixed = condition.specialises and not guard.is_branch
            fault = catalogue.SPECIALISED_INT if is_fixed else catalogue.INT_BRANCH
            text = condition.text(dict.fromkeys(own, "int"))
            evidence = f"The export added the guard {text} here."
            return located(search, result, guard.place, fault, evidence)
    return []
