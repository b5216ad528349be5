"""What the widgets need from the kernel that they run in."""

import signal
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from anywidget import AnyWidget
from IPython.core.getipython import get_ipython

_made_by_cell: dict[str, tuple[str, WeakSet[AnyWidget]]] = {}


def kernel() -> Any:
    """The Jupyter kernel; ``None`` in a script or a terminal."""
    return getattr(get_ipython(), "kernel", None)


def close_on_rerun(widget: AnyWidget) -> None:
    """Close the widgets of the running cell's last execution, and track this one.

    ipywidgets keeps every open widget alive, and with an explorer its model.
    """
    request = kernel().get_parent() if hasattr(kernel(), "get_parent") else {}
    cell = request.get("metadata", {}).get("cellId")
    if cell is None:
        return
    execution = request["header"]["msg_id"]
    last_execution, widgets = _made_by_cell.get(cell, (execution, WeakSet()))
    if last_execution != execution:
        for stale in widgets:
            stale.close()
        widgets = WeakSet()
    widgets.add(widget)
    _made_by_cell[cell] = execution, widgets


def when_cell_ends(work: Callable[[], object]) -> None:
    """Do ``work`` once, after the running cell, unless that fails."""
    shell = get_ipython()
    if shell is None:
        return

    def after(result: Any) -> None:
        shell.events.unregister("post_run_cell", after)
        if result is None or result.success:
            work()

    shell.events.register("post_run_cell", after)


def between_cells(work: Callable[[], None]) -> None:
    """Do ``work`` on the main thread: exporting beside a running cell breaks both.

    A click arrives on another thread if the front end sends it over a subshell.
    """
    if kernel() is None or threading.current_thread() is threading.main_thread():
        work()
    else:
        kernel().io_loop.add_callback(_interruptibly, work)


def _interruptibly(work: Callable[[], None]) -> None:
    # A kernel ignores interrupts except while it handles a message.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        work()
    finally:
        signal.signal(signal.SIGINT, handler)
