"""Searches: the strip of items, a row for each step, and the detail behind it."""

from collections.abc import Sequence
from itertools import groupby

from fxwidgets.records.bisections import Bisection, Item, Step
from fxwidgets.records.passes import PassLog
from fxwidgets.widgets.data.encoding import Json, finite
from fxwidgets.widgets.data.errors import item_errors
from fxwidgets.widgets.data.selection import item_passes
from fxwidgets.widgets.data.source import culprit_summary, difference_data

STEPS_IN_A_PAGE = 32
MAX_BANDS = 12


def searches_data(searches: Sequence[Bisection], log: PassLog) -> list[Json]:
    return [_search(search, log) for search in searches]


def step_details(search: Bisection, page: int) -> list[Json]:
    start = page * STEPS_IN_A_PAGE
    return [
        {
            "report": step.report,
            "code": step.code,
            "differences": [difference_data(d) for d in step.differences],
        }
        for step in search.steps[start : start + STEPS_IN_A_PAGE]
    ]


def bands(search: Bisection) -> list[tuple[int, int, str]]:
    """Runs of items to label the strip with, as finely as there is room for."""
    if search.over == "passes":
        return _runs([item.label for item in search.items])
    paths = [_module(search, item).split(".") for item in search.items]
    finest = _runs([path[0] for path in paths])
    for depth in range(2, max(map(len, paths), default=0) + 1):
        finer = _runs([".".join(path[:depth]) for path in paths])
        if len(finer) > MAX_BANDS and len(finest) > 3:
            break
        finest = finer
    return finest


def _search(search: Bisection, log: PassLog) -> Json:
    # Which graph holds the items is only worth working out once they stop changing.
    passes = item_passes(search, log if search.finished else PassLog())
    return {
        "title": search.title,
        "over": search.over,
        "finished": search.finished,
        "notes": search.notes,
        "items": [
            [
                item.name,
                item.label,
                item.name if search.over == "modules" else item.module,
                index,
                item_errors(item),
            ]
            for item, index in zip(search.items, passes, strict=True)
        ],
        "bands": bands(search),
        "steps": [_step(step) for step in search.steps],
        "remaining": search.steps[-1].remaining if search.steps else None,
        "blamed": _blamed_items(search, passes),
        "culprits": [culprit_summary(culprit) for culprit in search.culprits],
        "pageSize": STEPS_IN_A_PAGE,
    }


def _step(step: Step) -> list[object]:
    return [step.ranges, step.result, finite(step.error), step.seconds, step.summary]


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
        "modules": {c.module for c in culprits},
        "nodes": {name for c in culprits for name in (c.node, *c.nodes)},
        "passes": {c.pass_name for c in culprits},
    }[search.over]
    return [index for index, item in enumerate(search.items) if item.name in names]


def _module(search: Bisection, item: Item) -> str:
    return item.name if search.over == "modules" else item.module or ""


def _runs(labels: list[str]) -> list[tuple[int, int, str]]:
    runs, start = [], 0
    for label, run in groupby(labels):
        end = start + len(list(run))
        runs.append((start, end, label))
        start = end
    return runs
