"""Matching the nodes of two graph snapshots, to make their diff."""
