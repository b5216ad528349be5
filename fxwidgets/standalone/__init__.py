"""The public functions that use targets without a whole run."""
