"""Views of records: the live widgets, the notebook snapshot and the offline page."""
