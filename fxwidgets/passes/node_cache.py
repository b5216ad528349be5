"""A cache of node records between snapshots, so that only changed nodes are read."""

import itertools
import secrets
from collections.abc import Hashable, Iterable
from operator import is_
from typing import Any, NamedTuple

from fxwidgets.records.graphs import Dialect, GraphNode, Snapshot

CachedNode = tuple[Any, GraphNode]
"""The cache key of a node's record, and the record."""


class Rewrite(NamedTuple):
    """The ``rule`` and ``replaces`` of a node's record."""

    rule: str | None = None
    replaces: tuple[int, ...] | None = None


class NodeCache:
    """The live nodes of the latest snapshot, each with its record."""

    def __init__(self) -> None:
        self.earlier: dict[Hashable, CachedNode] = {}
        self.current: dict[Hashable, CachedNode] = {}
        self._latest: Snapshot | None = None
        self._rewrites: dict[Hashable, Rewrite] = {}  # Since the latest snapshot.
        # compare_reports diffs snapshots from different processes, whose identities
        # must not collide.
        self._identities = itertools.count(1 + (secrets.randbits(28) << 24))

    def identity(self, node: Hashable) -> int:
        seen = self.earlier.get(node)
        return seen[1].identity if seen else next(self._identities)

    def note_rewrite(
        self, rule: str, matched: Iterable[Hashable], made: Iterable[Hashable]
    ) -> None:
        """Note that a rule has made nodes to replace those that it matched."""
        identities: dict[int, None] = {}
        for node in matched:
            if seen := self.earlier.get(node):
                identities[seen[1].identity] = None
            identities |= dict.fromkeys(self.rewrite(node).replaces or ())
        self._rewrites |= dict.fromkeys(made, Rewrite(rule, (*identities,)))

    def rewrite(self, node: Hashable) -> Rewrite:
        if seen := self.earlier.get(node):
            return Rewrite(seen[1].rule, seen[1].replaces)
        return self._rewrites.get(node) or Rewrite()

    def finish(self, dialect: Dialect, nodes: list[GraphNode]) -> Snapshot:
        """The snapshot of ``nodes``: the latest one itself, if nothing has changed."""
        self.earlier, self.current, self._rewrites = self.current, {}, {}
        latest = self._latest
        if not (
            latest is not None
            and len(latest) == len(nodes)
            and all(map(is_, latest.nodes, nodes))
        ):
            latest = self._latest = Snapshot(dialect, tuple(nodes))
        return latest
