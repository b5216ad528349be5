"""Matching the nodes of two graphs."""

from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.graphs import Snapshot


def diff_snapshots(before: Snapshot, after: Snapshot) -> GraphDiff:
    raise NotImplementedError
