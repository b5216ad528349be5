"""A report as a file, as Markdown, as text, and beside another report. No torch."""
