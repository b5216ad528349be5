"""From a failed export to the submodule, the line and the fix."""
