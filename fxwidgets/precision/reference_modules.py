"""Which of a model's modules must be the reference's, for its results to agree."""

from collections.abc import Mapping
from dataclasses import replace

from fxwidgets.checking.context import RunContext
from fxwidgets.eager.models import name_of
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit
from fxwidgets.precision.reference import Reference
from fxwidgets.precision.search import FloatSearch, sqnr_of
from fxwidgets.records.bisections import Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.modules import ancestors
from fxwidgets.records.noise import Noise, decibels


def modules_unlike_reference(
    context: RunContext, reference: Reference, noise: Mapping[str, Noise]
) -> list[Culprit]:
    """A smallest set found that restores ``min_sqnr`` in eager mode, when swapped.

    Modules that call no other are tried first. Their callers join them a level at a
    time, since what is lost may be lost in a caller's own code.
    """
    own = {path: each.own for path, each in noise.items() if each.own is not None}
    order = [path for path in context.modules if path in own]
    items = [Item(path, name_of(context.modules[path]), path) for path in order]
    search = FloatSearch(items, reference.with_its_modules, context.listen)
    least, heights = context.options.least_sqnr, _heights(order)
    ranked, paths = list[str](), list[str]()
    if search.sqnr_with(()) < least:
        for height in sorted({*heights.values()}):
            level = (path for path in order if heights[path] == height)
            ranked += sorted(level, key=own.__getitem__)
            if search.sqnr_with(ranked) >= least:
                paths = search.smallest(ranked, least)
                break
    culprits = [_culprit(context, search, path, paths, own[path]) for path in paths]
    search.bisection.finish(culprits)
    return culprits


def _heights(paths: list[str]) -> dict[str, int]:
    heights = dict.fromkeys(paths, 0)
    for path in paths:
        above = [each for each in ancestors(path) if each in heights]
        for height, ancestor in enumerate(above[::-1], 1):
            heights[ancestor] = max(heights[ancestor], height)
    return heights


def _culprit(
    context: RunContext, search: FloatSearch, path: str, paths: list[str], own: float
) -> Culprit:
    without = search.worst_with([each for each in paths if each != path])
    which = f"all {len(paths)} culprits" if paths[1:] else "it"
    restored = decibels(sqnr_of(search.worst_with(paths)))
    evidence = (
        f"In eager mode, with the reference's modules in place of {which}, the worst "
        f"result is {restored}. With this one as it is, {without}."
    )
    fault = catalogue.NOISIER_THAN_REFERENCE.format(sqnr=decibels(own))
    found = culprit(fault, evidence, module=path, difference=without)
    return replace(found, module_type=name_of(context.modules[path]))
