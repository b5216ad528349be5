"""Child processes, for work that may crash."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

from fxwidgets.diagnostics import CapturedStream, summary, traceback_text

_SET_PARENT_DEATH_SIGNAL = 1  # For Linux's prctl.


class ProgramCrashError(RuntimeError):
    """A program ended the process that ran it."""


class Child:
    """A process that leads its own group, so that what it starts dies with it."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.status: int | None = None
        self._is_gone = False

    def has_ended(self, *, wait: bool = False) -> bool:
        if not self._is_gone:
            try:
                pid, status = os.waitpid(self.pid, 0 if wait else os.WNOHANG)
            except ChildProcessError:  # With SIGCHLD ignored, no status is kept.
                self._is_gone = True
            else:
                self._is_gone = pid != 0
                self.status = os.waitstatus_to_exitcode(status) if pid else None
        return self._is_gone

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if not self._is_gone:
                os.kill(self.pid, number)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.send(signal.SIGKILL)
        self.has_ended(wait=True)

    def cause(self) -> str:
        """Wait for its end, and word that to follow "the process"."""
        self.has_ended(wait=True)
        if (status := self.status) is None:
            return "ended"
        if status >= 0:
            return f"exited with status {status}"
        if -status == signal.SIGKILL:
            return "was killed (SIGKILL), most likely for lack of memory"
        name = {each.value: each.name for each in signal.Signals}.get(-status)
        return f"died of {name or 'a signal'} ({signal.strsignal(-status)})"


@contextlib.contextmanager
def started(start: Callable[[Connection], int]) -> Iterator[tuple[Child, Connection]]:
    """A child that is killed after the block, and a pipe to it.

    Args:
        start: Gets the child's end of the pipe, and returns the child's id.
    """
    ours, theirs = multiprocessing.Pipe()
    with ours:
        with theirs:
            child = Child(start(theirs))
        try:
            yield child, ours
        finally:
            child.kill()


def fork(work: Callable[[], None]) -> int:
    """Do ``work`` in a copy of this process, and return its id."""
    parent = os.getpid()
    if pid := os.fork():
        return pid
    try:
        # The parent's garbage may wait for its threads, as an onnxruntime session does.
        gc.freeze()
        become_child(parent)
        work()
    finally:
        os._exit(0)


def become_child(parent: int) -> None:
    """Lead a process group, use none of the parent's streams, and end when it does."""
    os.setpgid(0, 0)
    sys.stdout = sys.stderr = CapturedStream()  # A kernel's streams need its threads.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        return

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def sendable(error: BaseException) -> BaseException:
    """``error``, or one that says the same if it would not survive pickling."""
    try:
        copied: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        copied = RuntimeError(summary(error))
    copied.add_note(f"In the child process:\n{traceback_text(error)}")
    return copied
