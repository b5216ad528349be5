"""Kinds of fault and their words, building a culprit, and writing its reproducer."""
