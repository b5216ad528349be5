"""Plain data: the report, its parts, and the events of a run. No torch."""
