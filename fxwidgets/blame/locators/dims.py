"""Guards that every input set meets, but not every size that the ``Dim``s declare."""

from collections.abc import Iterator, Mapping

from fxwidgets.blame.locators.exceptions import located
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.guards import Guards
from fxwidgets.checking.observer import Guard
from fxwidgets.compat.dims import DeclaredDim, declared_dim
from fxwidgets.compat.messages import suggested_dims
from fxwidgets.faults import catalogue

_UNBOUNDED = 1 << 20  # Stands for the end of a range that has none.
_NEARBY = range(-3, 4)


def narrowing_guards(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The guards that some declared size breaks before it breaks any earlier one."""
    guards, dims, example = Guards(result), dict[str, DeclaredDim](), dict[str, int]()
    for guard in result.observer.guards:
        example |= guard.sizes
        for symbol, axis in guards.input_axes(guard).items():
            dims[symbol] = declared_dim(result.request.declared.get(axis))  # type: ignore[arg-type]
    points, findings = [*_declared_sizes(dims, example)], list[Finding]()
    for guard in result.observer.guards:
        meeting = [sizes for sizes in points if guard.condition.value(sizes) != 0]
        if len(meeting) < len(points):
            axes = guards.input_axes(guard)
            names = guards.names(guard) | {
                s: _name(dims[s]) for s in axes if dims[s].root
            }
            findings += _finding(search, result, guard, guard.condition.text(names))
        points = meeting
    return findings


def _declared_sizes(
    dims: Mapping[str, DeclaredDim], example: Mapping[str, int]
) -> Iterator[dict[str, int]]:
    """The example's sizes with one ``Dim`` moved: to its ends, and a little way."""
    for moved, dim in dims.items():
        own = (example[moved] - dim.offset) // dim.scale
        # Torch takes a range from 0 or 1 to start at 2.
        low, high = max(dim.low, 2), int(min(dim.high, _UNBOUNDED))
        roots = {low, high, *(own + step for step in _NEARBY)} if dim.has_range else ()
        together = [
            s for s in dims if s == moved or (dim.root and dims[s].root == dim.root)
        ]
        for root in roots:
            if low <= root <= high:
                yield {
                    **example,
                    **{s: dims[s].scale * root + dims[s].offset for s in together},
                }


def _name(dim: DeclaredDim) -> str:
    scaled = f"{dim.scale}*{dim.root}" if dim.scale != 1 else str(dim.root)
    return f"{scaled}{dim.offset:+}" if dim.offset else scaled


def _finding(
    search: ModuleSearch, result: ExportResult, guard: Guard, condition: str
) -> list[Finding]:
    fixes = "; ".join(f"`{fix}`" for fix in suggested_dims(result.error))
    fault = catalogue.DIM_CONSTRAINT_WITH_FIX if fixes else catalogue.DIM_CONSTRAINT
    if guard.is_direct and guard.is_branch:
        fault = catalogue.SIZE_BRANCH
    evidence = f"A declared size breaks the guard {condition}, which is added here."
    fault = fault.format(condition=condition, fixes=fixes)
    return located(search, result, guard.place, fault, evidence)
