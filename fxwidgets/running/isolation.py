"""Running in a child process, so that the kernel survives a crash or a hang."""

import dataclasses
import faulthandler
import marshal
import math
import mmap
import os
import pickle
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from types import CodeType

import cloudpickle
import torch

from fxwidgets.checking.processes import Child, become_child, fork, sendable, started
from fxwidgets.compat import prompts
from fxwidgets.compat.tensors import storage_key
from fxwidgets.eager.observing import current_module
from fxwidgets.records.report import Report
from fxwidgets.records.temporary import temporary_folder
from fxwidgets.running.event_pipe import Receiver, Sender, without_live
from fxwidgets.running.job import Job
from fxwidgets.running.report_builder import ReportBuilder

Work = Callable[[ReportBuilder], None]
_Load = Callable[[], tuple[Work, Report]]

_PATH_BYTES = 4096
_STACK_SECONDS = 1.0  # For a child that is out of time to print its stack.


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
        with started(begin) as (child, connection):
            ending = _forward_events(child, connection, builder, deadline)
            if ending == "done":
                return None
            if timed_out := ending == "timed out":
                _ask_for_stack(child, folder / "stack")
                cause = f"did not end within {timeout:g} s"
            else:
                cause = child.cause()
        shared = (folder / "module").read_bytes()
        path = shared.decode(errors="replace").partition("\0")[0]
        stack = (folder / "stack").read_text(errors="replace")
        return ChildFailure(cause, timed_out, path[1:] if path else None, stack)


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


def _forked(work: Work, report: Report, folder: Path, connection: Connection) -> int:
    def serve() -> None:
        torch.set_num_threads(1)  # The parent's thread pool is not forked.
        _serve(lambda: (work, report), folder, connection)

    return fork(serve)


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


def _serve(load: _Load, folder: Path, connection: Connection) -> None:
    tempfile.tempdir = str(folder)  # The parent removes it, however this ends.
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


def _forward_events(
    child: Child, connection: Connection, builder: ReportBuilder, deadline: float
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


def _ask_for_stack(child: Child, file: Path) -> None:
    child.send(signal.SIGUSR1)
    deadline, size = time.monotonic() + _STACK_SECONDS, -1
    while time.monotonic() < deadline and (size <= 0 or size != file.stat().st_size):
        size = file.stat().st_size
        time.sleep(0.02)


def _main(folder: str, descriptor: str, parent: str) -> None:
    def load() -> tuple[Work, Report]:
        with Path(folder, "work").open("rb") as file:
            work, report, sources = pickle.load(file)
        prompts.adopt(sources)
        return work, report

    become_child(int(parent))
    _serve(load, Path(folder), Connection(int(descriptor), readable=False))


if __name__ == "__main__":
    _main(*sys.argv[1:])
