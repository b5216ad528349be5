"""The parts of a run: its checked arguments, stages, report builder and isolation."""
