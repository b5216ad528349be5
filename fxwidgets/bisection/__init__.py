"""The search driver, and the searches over nodes and passes."""
