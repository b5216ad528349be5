"""The list of passes."""

from fxwidgets.records.diffs import tally
from fxwidgets.records.passes import PassLog, PassRecord
from fxwidgets.widgets.data.encoding import Json, Table
from fxwidgets.widgets.data.source import difference_data


def passes_data(log: PassLog) -> Json:
    modules: Table[str] = Table()
    several_groups = len({record.group for record in log}) > 1
    return {
        "rows": [_row(record, modules, several_groups) for record in log],
        "modules": modules.values,
        "opening": initial_pass(log),
    }


def is_shown(record: PassRecord) -> bool:
    """Whether a pass changed the graph or failed; the others are idle."""
    return record.changed or bool(record.findings)


def initial_pass(log: PassLog) -> int | None:
    """The pass to show when none is selected: one that failed, else the most active."""
    for index in log.leaves():
        if log[index].findings:
            return index
    # An outermost pass ends with the names that the user knows; inner ones may not.
    ranks = {
        index: (-record.depth, len(record.diff.replacements))
        for index, record in enumerate(log)
        if is_shown(record)
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def _row(record: PassRecord, modules: Table[str], several_groups: bool) -> Json:
    touched = {
        node.module: None
        for row in (record.diff.rows if record.changed else ())
        if row.kind != "same"
        for node in (row.before, row.after)
        if node and node.module is not None
    }
    group = f" · group {record.group}" if several_groups else ""
    return {
        "name": record.title,
        "stage": record.stage + group,
        "depth": record.depth,
        "kind": record.kind,
        "seconds": record.seconds,
        "before": record.nodes_before,
        "after": record.nodes_after,
        "tally": tally(record.diff) if record.changed else None,
        "touched": sorted(map(modules.place, touched)),
        "error": record.error,
        "difference": record.difference and difference_data(record.difference),
    }
