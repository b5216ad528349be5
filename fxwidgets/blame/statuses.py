"""Updating each module's status from the results of exports."""

from collections.abc import Collection, Iterable, Mapping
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
    errors: Mapping[str, float] | None = None,
) -> ModuleTree:
    """The tree with new statuses and errors. A status is never weakened.

    Args:
        exported: Modules that ran in an export that passed.
        alone: Those of them that were its root.
        errors: The largest errors of modules' outputs.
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
    for path, error in (errors or {}).items():
        if path in tree:
            changes.setdefault(path, {})["error"] = max(error, tree[path].error or 0.0)
    return amended(tree, changes)


def is_stronger(status: Status, other: Status) -> bool:
    return _WEAKEST_FIRST.index(status) > _WEAKEST_FIRST.index(other)
