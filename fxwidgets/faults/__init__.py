"""The catalogue of faults, building a culprit, and writing its reproducer."""
