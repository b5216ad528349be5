"""Finding the module and line at fault in a failed export, and the advice for it."""
