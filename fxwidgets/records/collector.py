"""Pausing the garbage collector during work that allocates much and frees little."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Defer collections until the block ends.

    With torch loaded, one full collection takes longer than most passes, and a burst
    of new objects triggers one.
    """
    enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if enabled:
            gc.enable()
