"""Comparing the modules of a model whose own outputs prove nothing."""

from dataclasses import replace

from fxwidgets.blame.harness import Harness
from fxwidgets.blame.locators.divergence import outputs_below
from fxwidgets.blame.module_search import ModuleSearch
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.request import ModulePlan
from fxwidgets.records.differences import Difference
from fxwidgets.records.events import ignore
from fxwidgets.records.report import Outcome

_VACUOUS = "The outputs are empty, all NaN or constant, which proves nothing"


def compare_modules_instead(context: RunContext, result: ExportResult) -> None:
    """If every output agreed and none is informative, export the modules' values too.

    Their differences and outcome become the result's. Otherwise this does nothing.
    """
    if not result.differences or result.compared:
        return
    search = ModuleSearch(replace(context, listen=ignore), result.request)
    paths = frozenset(outputs_below(search, [""], frozenset()))
    inner = None
    if paths and not context.target.artifact:
        with context.diagnostics.surviving("comparing the modules' values"):
            inner = search.export(ModulePlan(outputs=paths))
    if inner and inner.outcome == Outcome.MISMATCH:
        result.outcome, result.failed_set = inner.outcome, inner.failed_set
        result.with_module_values = inner
        result.differences += [d for d in inner.differences if not d.close]
    elif inner and not inner.failed and (evidence := _informative(inner)):
        result.differences += evidence
    else:
        result.notes.append(
            f"{_VACUOUS}, and no module's results could be compared in their place. "
            "Try other inputs or weights."
        )
        return
    result.notes.append(f"{_VACUOUS}, so the modules before them were compared.")


def _informative(inner: ExportResult) -> list[Difference]:
    """The differences in tensors that modules return. An argument may be an input."""
    harness = inner.request.module
    assert isinstance(harness, Harness)
    returned = {
        str(s) for s in harness.output_specs if s.side == "out" and not s.is_number
    }
    return [d for d in inner.differences if d.informative and d.name in returned]
