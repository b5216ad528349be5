"""The progress bar of ``explore``."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from fxwidgets.records.events import Event, Listener, Progress, Stepped, ignore


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # No thread: an export is not safe beside one.


@contextmanager
def progress_bar(*, shown: bool) -> Iterator[Listener]:
    """A listener that shows the stage, and the number of search steps so far."""
    if not shown:
        yield ignore
        return

    def listen(event: Event) -> None:
        if isinstance(event, Progress):
            bar.set_description_str(event.stage)
        elif isinstance(event, Stepped):
            bar.bar_format = "{desc} [{elapsed}, step {n}]"
            bar.update()

    with _Bar(file=sys.stderr, leave=False, bar_format="{desc} [{elapsed}]") as bar:
        yield listen
