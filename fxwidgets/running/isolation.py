"""Running in a child process, so that the kernel survives a crash or a hang."""

import contextlib
import ctypes
import dataclasses
import faulthandler
import gc
import marshal
import math
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from types import CodeType

import cloudpickle
import torch

from fxwidgets.compat import prompts
from fxwidgets.compat.tensors import storage_key
from fxwidgets.diagnostics import CapturedStream
from fxwidgets.eager.observing import current_module
from fxwidgets.records.report import Report
from fxwidgets.records.temporary import temporary_folder
from fxwidgets.running.event_pipe import Receiver, Sender, sendable, without_live
from fxwidgets.running.job import Job
from fxwidgets.running.report_builder import ReportBuilder

Work = Callable[[ReportBuilder], None]
_Load = Callable[[], tuple[Work, Report]]

_PATH_BYTES = 4096
_STACK_SECONDS = 1.0  # For a child that is out of time to print its stack.
_SET_PARENT_DEATH_SIGNAL = 1  # For Linux's prctl.


@dataclasses.dataclass(frozen=True)
class ChildFailure:
    """How a child process ended before it finished its work.

    Attributes:
        cause: Worded to follow "the process".
        module: The path of the module that was running, if one was.
        stack: The Python stack, innermost first; empty if none was printed in time.
    """

    cause: str
    timed_out: bool
    module: str | None
    stack: str


def run_in_child(work: Work, builder: ReportBuilder, job: Job) -> ChildFailure | None:
    """Do ``work`` in a child that ends with this call, and forward its events."""
    timeout = job.options.timeout
    start = _forked if can_fork() and not _shares_memory(job.model) else _spawned
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    with temporary_folder() as name:
        folder = Path(name)
        (folder / "module").write_bytes(bytes(_PATH_BYTES))
        (folder / "stack").touch()
        begin = partial(start, work, builder.report, folder)
        with _started(begin) as (child, connection):
            ending = _forward_events(child, connection, builder, deadline)
            if ending == "done":
                return None
            if timed_out := ending == "timed out":
                _ask_for_stack(child, folder / "stack")
                cause = f"did not end within {timeout:g} s"
            else:
                cause = _cause(child)
        shared = (folder / "module").read_bytes()
        path = shared.decode(errors="replace").partition("\0")[0]
        stack = (folder / "stack").read_text(errors="replace")
        return ChildFailure(cause, timed_out, path[1:] if path else None, stack)


class _Child:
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


def can_fork() -> bool:
    """A forked child cannot use a GPU that its parent has seen, nor macOS's libraries.

    Merely asking ``torch.cuda.is_available()`` counts, and leaves no sign. So what
    matters is whether the machine has a GPU. Counting them goes first, as it is safe.
    """
    has_cuda = torch.cuda.device_count() > 0 or torch.cuda.is_available()
    return sys.platform == "linux" and not (has_cuda or torch.xpu.is_initialized())


def _shares_memory(model: torch.nn.Module) -> bool:
    """Whether a forked child's writes to the weights would reach the parent."""
    tensors = (*model.parameters(), *model.buffers())
    return any(t.is_cpu and storage_key(t) and t.is_shared() for t in tensors)


@contextlib.contextmanager
def _started(start: Callable[[Connection], int]) -> Iterator[tuple[_Child, Connection]]:
    receiving, sending = multiprocessing.Pipe(duplex=False)
    with receiving:
        with sending:
            child = _Child(start(sending))
        try:
            yield child, receiving
        finally:
            child.kill()


def _forked(work: Work, report: Report, folder: Path, connection: Connection) -> int:
    parent = os.getpid()
    if pid := os.fork():
        return pid
    try:
        # The parent's garbage may wait for its threads, as an onnxruntime session does.
        gc.freeze()
        torch.set_num_threads(1)  # The parent's thread pool is not forked.
        _serve(lambda: (work, report), folder, connection, parent)
    finally:
        os._exit(0)


class _CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps the file names of code, which cloudpickle replaces with one of its own."""

    def reducer_override(self, value: object) -> object:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _spawned(work: Work, report: Report, folder: Path, connection: Connection) -> int:
    # The source of a notebook's cells is in no file.
    sources = prompts.typed_sources()
    try:
        with (folder / "work").open("wb") as file:
            _CodePickler(file).dump((work, without_live(report), sources))
    except Exception as error:
        raise TypeError(
            "isolate=True must copy the model, inputs and options to a new process "
            f"here, and they cannot be pickled: {error}"
        ) from error
    arguments = [str(folder), str(connection.fileno()), str(os.getpid())]
    os.set_inheritable(connection.fileno(), True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", __name__, *arguments]
    return os.posix_spawn(sys.executable, command, environment)


def _serve(load: _Load, folder: Path, connection: Connection, parent: int) -> None:
    os.setpgid(0, 0)
    _exit_with_parent(parent)
    tempfile.tempdir = str(folder)  # The parent removes it, however this ends.
    sys.stdout = sys.stderr = CapturedStream()  # A kernel's streams need its threads.
    sender = Sender(connection)
    with (folder / "stack").open("w") as stack, (folder / "module").open("r+b") as file:
        faulthandler.enable(stack, all_threads=False)
        faulthandler.register(signal.SIGUSR1, stack, all_threads=False)
        shared = mmap.mmap(file.fileno(), _PATH_BYTES)

        def tell(path: str | None) -> None:
            text = b"\0" if path is None else f"+{path}\0".encode()[:_PATH_BYTES]
            shared[: len(text)] = text

        current_module.tell = tell
        try:
            work, report = load()
            work(ReportBuilder(report, sender.send))
        except SystemExit as error:
            os._exit(error.code if isinstance(error.code, int) else 1)
        except BaseException as error:
            sender.send(sendable(error))
        else:
            sender.send(None)


def _exit_with_parent(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        return

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _forward_events(
    child: _Child, connection: Connection, builder: ReportBuilder, deadline: float
) -> str:
    """Forward events until the child is ``done``, ``exited`` or ``timed out``."""
    receiver = Receiver(connection)
    while time.monotonic() < deadline:
        # A process that the child started can keep the pipe open after it exits.
        if not connection.poll(0.05):
            if child.has_ended() and not connection.poll():
                return "exited"
            continue
        try:
            message = receiver.receive()
        except (EOFError, OSError):
            return "exited"
        if message is None:
            return "done"
        if isinstance(message, BaseException):
            raise message
        builder.emit(message)
    return "timed out"


def _ask_for_stack(child: _Child, file: Path) -> None:
    child.send(signal.SIGUSR1)
    deadline, size = time.monotonic() + _STACK_SECONDS, -1
    while time.monotonic() < deadline and (size <= 0 or size != file.stat().st_size):
        size = file.stat().st_size
        time.sleep(0.02)


def _cause(child: _Child) -> str:
    child.has_ended(wait=True)
    if (status := child.status) is None:
        return "ended"
    if status >= 0:
        return f"exited with status {status}"
    if -status == signal.SIGKILL:
        return "was killed (SIGKILL), most likely for lack of memory"
    names = {each.value: each.name for each in signal.Signals}
    return f"died of {names.get(-status, 'a signal')} ({signal.strsignal(-status)})"


def _main(folder: str, descriptor: str, parent: str) -> None:
    def load() -> tuple[Work, Report]:
        with Path(folder, "work").open("rb") as file:
            work, report, sources = pickle.load(file)
        prompts.adopt(sources)
        return work, report

    _serve(load, Path(folder), Connection(int(descriptor), readable=False), int(parent))


if __name__ == "__main__":
    _main(*sys.argv[1:])
