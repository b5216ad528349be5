"""Turning Python's control flow into operators, for the branch and loop rules."""
