"""Updating each module's status from the results of exports."""

from collections.abc import Collection, Iterable
from typing import Any

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.modules import ModuleTree, Status, amended, ancestors

_WEAKEST_FIRST = (
    Status.NEVER_CALLED,
    Status.NOT_TRIED,
    Status.EXPORTED_INSIDE,
    Status.EXPORTED_ALONE,
    Status.FAILS_ALONE,
    Status.CONTAINS,
    Status.CULPRIT,
)


def marked(
    tree: ModuleTree,
    *,
    exported: Collection[str] = (),
    alone: Iterable[str] = (),
    culprits: Iterable[Culprit] = (),
    errors: Iterable[tuple[str, float, bool]] = (),
) -> ModuleTree:
    """The tree with new statuses and errors. A status is never weakened.

    Args:
        exported: Modules that ran in an export that passed.
        alone: Those of them that were its root.
        errors: A module, an error of its outputs, and whether that is within
            tolerance. Each module keeps its worst.
    """
    containers = {
        up for path in exported for up in ancestors(path) if not tree[up].calls
    }
    statuses = dict.fromkeys({*exported, *containers}, Status.EXPORTED_INSIDE)
    statuses |= dict.fromkeys(alone, Status.EXPORTED_ALONE)
    blamed = [c.module for c in culprits if c.module is not None and c.module in tree]
    statuses |= {up: Status.CONTAINS for path in blamed for up in ancestors(path)}
    statuses |= dict.fromkeys(blamed, Status.CULPRIT)
    changes: dict[str, dict[str, Any]] = {
        path: {"status": status}
        for path, status in statuses.items()
        if is_stronger(status, tree[path].status)
    }
    for path, error, close in errors:
        if path in tree:
            fields = changes.setdefault(path, {})
            largest = fields.get("error", tree[path].error)
            was_close = fields.get("close", tree[path].close)
            if was_close is None or (not close, error) > (not was_close, largest):
                fields |= {"error": error, "close": close}
    return amended(tree, changes)


def is_stronger(status: Status, other: Status) -> bool:
    return _WEAKEST_FIRST.index(status) > _WEAKEST_FIRST.index(other)
