"""Searches: the strip of items, a row for each step, and the detail behind it."""

from collections.abc import Sequence

from fxwidgets.records.bisections import Bisection, Item, Step, StepResult
from fxwidgets.records.notation import counted
from fxwidgets.records.passes import PassLog
from fxwidgets.widgets.data.bands import Band, module_bands, runs
from fxwidgets.widgets.data.encoding import Json
from fxwidgets.widgets.data.errors import Errors, item_errors
from fxwidgets.widgets.data.selection import item_passes
from fxwidgets.widgets.data.source import culprit_summary, difference_data

STEPS_IN_A_PAGE = 32

_SINGULAR = {"modules": "module", "nodes": "node", "passes": "pass"}
_MARKS: dict[StepResult, str] = {"pass": "✓", "mismatch": "✕", "crash": "!"}


def searches_data(searches: Sequence[Bisection], log: PassLog) -> list[Json]:
    return [_search(search, log) for search in searches]


def step_details(search: Bisection, page: int) -> list[Json]:
    start = page * STEPS_IN_A_PAGE
    return [
        {
            "summary": step.summary,
            "report": step.report,
            "code": step.code,
            "differences": [difference_data(d) for d in step.differences],
        }
        for step in search.steps[start : start + STEPS_IN_A_PAGE]
    ]


def result_label(search: Bisection, result: StepResult) -> str:
    return f"{_MARKS[result]} {search.result_text(result)}"


def caption(search: Bisection) -> str | None:
    """What the strip's bars cover, where that is not simply what a step ran."""
    if not search.leaves_in_float:
        return None
    return (
        "A bar covers the layers that a step leaves in float. The rest are quantised."
    )


def tried(step: Step) -> str:
    """Its summary without the difference, which has columns of its own."""
    for difference in step.differences:
        if not difference.problem and step.summary.endswith(end := f": {difference}"):
            return step.summary.removesuffix(end)
    return step.summary


def _bands(search: Bisection) -> list[Band]:
    if search.over == "passes":
        return runs(item.label for item in search.items)
    return module_bands([_module(search, item) or "" for item in search.items])


def _search(search: Bisection, log: PassLog) -> Json:
    # Which graph holds the items is only worth working out once they stop changing.
    passes = item_passes(search, log if search.finished else PassLog())
    by_sqnr = search.measure == "SQNR"
    return {
        "title": search.title,
        "over": search.over,
        "finished": search.finished,
        "notes": search.notes,
        "items": [
            [
                item.name,
                item.label,
                _module(search, item),
                index,
                Errors() if by_sqnr else item_errors(item),
            ]
            for item, index in zip(search.items, passes, strict=True)
        ],
        "bands": _bands(search),
        "size": _size(search),
        "caption": caption(search),
        "measure": search.measure,
        "results": {result: result_label(search, result) for result in _MARKS},
        "steps": [_step(step) for step in search.steps],
        "remaining": search.steps[-1].remaining if search.steps else None,
        "blamed": _blamed_items(search, passes),
        "culprits": [culprit_summary(culprit) for culprit in search.culprits],
        "pageSize": STEPS_IN_A_PAGE,
    }


def _size(search: Bisection) -> str:
    if search.leaves_in_float:
        return counted(len(search.items), "layer")
    return counted(len(search.items), _SINGULAR[search.over], search.over)


def _step(step: Step) -> list[object]:
    return [step.ranges, step.result, step.measure, step.seconds, tried(step)]


def _blamed_items(search: Bisection, passes: Sequence[int | None]) -> list[int]:
    culprits = search.culprits
    if search.over == "passes":  # A pass may be listed twice.
        blamed = {culprit.pass_index for culprit in culprits}
        indices = [
            own if item.pass_index is None else item.pass_index
            for item, own in zip(search.items, passes, strict=True)
        ]
        if blamed.intersection(indices) - {None}:
            return [place for place, index in enumerate(indices) if index in blamed]
    names = {
        "modules": {c.layer or c.module for c in culprits},
        "nodes": {name for c in culprits for name in (c.node, *c.nodes)},
        "passes": {c.pass_name for c in culprits},
    }[search.over]
    return [index for index, item in enumerate(search.items) if item.name in names]


def _module(search: Bisection, item: Item) -> str | None:
    is_module = search.over == "modules" and not search.leaves_in_float
    return item.name if is_module else item.module
