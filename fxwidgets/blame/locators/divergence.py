"""A mismatch: the first module whose outputs differ though its inputs agree."""

import math
from dataclasses import replace

from fxwidgets.blame.harness import Harness
from fxwidgets.blame.locators.python_effects import explain
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.records.differences import Difference
from fxwidgets.values.comparing import severity

MAX_OUTPUTS = 2_000


def first_divergence(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """Export intermediate values as further outputs, to see which differs first."""
    found: tuple[str, Difference, ExportResult] | None = None
    plan, exposed = result.plan, set[str]()
    outputs = outputs_below(search, [*plan.roots], plan.stubs)
    # If not all values fit in memory at once, look inside the suspect, and so on.
    while found is None or outputs - exposed:
        exposed |= outputs
        probe = search.export(replace(plan, outputs=frozenset(outputs)))
        first = probe and _first_wrong(search, probe)
        if not probe or not first:
            break
        found = *first, probe
        below = outputs_below(search, [first[0]], plan.stubs)
        outputs = {first[0], *below} - {*plan.roots}
    if found is None:
        return []
    path, difference, probe = found
    return [
        replace(f, culprit=replace(f.culprit, difference=difference))
        if f.culprit.difference is None
        else f
        for f in explain(search, probe, path, difference.input_set)
    ]


def outputs_below(
    search: ModuleSearch, suspects: list[str], stubs: frozenset[str]
) -> set[str]:
    """The modules below ``suspects``, level by level while their values fit."""
    sizes = dict.fromkeys(search.modules, 0)
    for call in search.calls:
        seen = (*call.inputs.values(), *(call.outputs or {}).values())
        sizes[call.path] += sum(8 * math.prod(each.shape) for each in seen)
    outputs: set[str] = set()
    level, budget = suspects, search.context.options.memory_budget
    while level := [c for p in level for c in search.callees[p] if c not in outputs]:
        total = sum(sizes[path] for path in {*outputs, *level})
        if outputs and (total > budget or len(outputs) + len(level) > MAX_OUTPUTS):
            break
        outputs.update(level)
    return outputs - stubs


def _first_wrong(
    search: ModuleSearch, probe: ExportResult
) -> tuple[str, Difference] | None:
    harness = probe.request.module
    assert isinstance(harness, Harness)
    specs = {str(spec): spec for spec in harness.output_specs}
    for difference in probe.differences:
        spec = specs.get(difference.name)
        if spec and spec.side == "out" and not difference.problem:
            known = search.errors.get(spec.path, difference)
            search.errors[spec.path] = max(known, difference, key=severity)
    wrong = (d for d in probe.differences if not d.close and d.name in specs)
    return next(((specs[d.name].producer, d) for d in wrong), None)
