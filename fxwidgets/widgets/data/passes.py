"""The list of passes."""

from fxwidgets.records.diffs import tally
from fxwidgets.records.passes import USER_STAGE, PassLog, PassRecord
from fxwidgets.widgets.data.diffs import ShownDiff
from fxwidgets.widgets.data.encoding import Json, Table
from fxwidgets.widgets.data.source import difference_data


def passes_data(log: PassLog) -> Json:
    modules: Table[str] = Table()
    several_groups = len({record.group for record in log}) > 1
    return {
        "rows": [_row(log, i, modules, several_groups) for i in range(len(log))],
        "modules": modules.values,
        "opening": initial_pass(log),
    }


def is_shown(record: PassRecord) -> bool:
    """Whether a pass changed the graph or failed; the others are idle."""
    return record.changed or bool(record.findings)


def initial_pass(log: PassLog) -> int | None:
    """The pass to show when none is selected: one that failed, else the most active."""
    leaves = [index for index in log.leaves() if is_shown(log[index])]
    faulty = (index for index in leaves if log[index].findings)
    ranks = {index: len(log[index].diff.replacements) for index in leaves}
    return next(faulty, max(ranks, key=ranks.__getitem__, default=None))


def _row(log: PassLog, index: int, modules: Table[str], several_groups: bool) -> Json:
    record = log[index]
    touched = ShownDiff.of(log, index, index).modules() if record.changed else ()
    group = f" · group {record.group}" if several_groups else ""
    return {
        "name": record.name,
        "title": record.plain_title,
        "purpose": record.purpose,
        "effect": record.effect,
        "rules": [*record.rules.items()],
        "isUsers": record.stage == USER_STAGE and record.kind == "pass",
        "stage": record.stage + group,
        "depth": record.depth,
        "kind": record.kind,
        "seconds": record.seconds,
        "before": record.nodes_before,
        "after": record.nodes_after,
        "tally": tally(record.diff) if record.changed else None,
        "touched": [*map(modules.place, sorted(touched))],
        "error": record.error,
        "brokeGraph": bool(record.broke_graph),
        "difference": record.difference and difference_data(record.difference),
    }
