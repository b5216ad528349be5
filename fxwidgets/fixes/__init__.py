"""Repair: candidates for a fix, and the checks that one must pass."""
