"""The export that a run checked, as source for the user to keep."""
