"""Temporary folders."""

from tempfile import TemporaryDirectory


def temporary_folder() -> TemporaryDirectory[str]:
    """One that is left behind if it must be: Windows cannot remove a mapped file."""
    return TemporaryDirectory(prefix="fxwidgets-", ignore_cleanup_errors=True)
