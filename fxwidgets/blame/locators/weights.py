"""A mismatch because the exporter or back end has changed the model's weights."""

from contextlib import suppress

from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.calling import LoadedProgram
from fxwidgets.checking.export import ExportResult
from fxwidgets.compat.modules import has_forward
from fxwidgets.eager.runner import Checkpoint
from fxwidgets.faults import catalogue
from fxwidgets.records.modules import ancestors
from fxwidgets.values.nested import copied

_EVIDENCE = "Given the export's changes, the model agrees with the program."


def changed_by_export(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The modules whose weights were changed, if that explains the mismatch."""
    program, context = result.program, search.context
    if not (program and program.changed_weights) or context.options.patches:
        return []
    if result.executed is not None or not _is_explained(search, result):
        return []
    called, owners = {*search.call_order}, dict[str, str]()
    for name in program.changed_weights:
        *_, parent = above = ancestors(name)
        # A container such as ParameterList is never called, but its owner uses it.
        module = search.modules.get(parent)
        if parent in called or module is None or not has_forward(module):
            owners.setdefault([path for path in above if path in called][-1], name)
    return [
        search.finding(catalogue.CHANGED_WEIGHTS.format(name=n), _EVIDENCE, p, stub=p)
        for p, n in owners.items()
    ]


def _is_explained(search: ModuleSearch, result: ExportResult) -> bool:
    program, runner, request = result.program, search.runner, result.request
    if program is None or result.failed_set is None:
        return False
    given = request.input_sets[result.failed_set]
    with suppress(Exception):  # The changed model may not run on these inputs.
        original = search.eager.last_output([given])
        with runner.resumed(Checkpoint(dict(program.changes))):
            changed = copied(runner.call_plainly(runner.model, given)[0])
        loaded = LoadedProgram(search.context, request, program)
        with loaded, loaded.running() as call:
            actual = call(given).output
        differ = search.eager.differ
        return differ(original, changed) and not differ(changed, actual)
    return False
