"""A cache of node records between snapshots, so that only changed nodes are read."""

import itertools
import secrets
from collections.abc import Hashable
from operator import is_
from typing import Any

from fxwidgets.records.graphs import Dialect, GraphNode, Snapshot

CachedNode = tuple[Any, GraphNode]
"""The cache key of a node's record, and the record."""


class NodeCache:
    """The live nodes of the latest snapshot, each with its record."""

    def __init__(self) -> None:
        self.earlier: dict[Hashable, CachedNode] = {}
        self.current: dict[Hashable, CachedNode] = {}
        self._latest: Snapshot | None = None
        # compare_reports diffs snapshots from different processes, whose identities
        # must not collide.
        self._identities = itertools.count(1 + (secrets.randbits(28) << 24))

    def identity(self, node: Hashable) -> int:
        seen = self.earlier.get(node)
        return seen[1].identity if seen else next(self._identities)

    def finish(self, dialect: Dialect, nodes: list[GraphNode]) -> Snapshot:
        """The snapshot of ``nodes``: the latest one itself, if nothing has changed."""
        self.earlier, self.current = self.current, {}
        latest = self._latest
        if not (
            latest is not None
            and len(latest) == len(nodes)
            and all(map(is_, latest.nodes, nodes))
        ):
            latest = self._latest = Snapshot(dialect, tuple(nodes))
        return latest
