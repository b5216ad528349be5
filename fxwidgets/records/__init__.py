"""Plain data: the report and its parts, progress events, the file format."""
