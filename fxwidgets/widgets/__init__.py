"""Views of records: live widgets, static HTML for notebooks, and the offline page."""
