"""Calling a package's function in a forked process.

A package checks nothing of its inputs. On sizes that it was not compiled for, it reads
and writes out of bounds, and some of its errors abort the process.
"""

import faulthandler
import os
import pickle
import tempfile
import threading
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from typing import IO, Any, NamedTuple

import torch

from fxwidgets.bisection.slices import same_data
from fxwidgets.checking.processes import (
    Child,
    ProgramCrashError,
    fork,
    sendable,
    started,
)
from fxwidgets.compat.aoti import FlatFunction
from fxwidgets.diagnostics import clipped

_STDERR = 2


class _Running(NamedTuple):
    child: Child
    connection: Connection
    log: IO[bytes]


class Worker:
    """Calls ``function`` in a child, which keeps its state until it is closed."""

    def __init__(self, function: FlatFunction) -> None:
        self._function = function
        self._stack = ExitStack()
        self._running: _Running | None = None

    def __call__(self, tensors: list[torch.Tensor]) -> list[Any]:
        """The function's results. What it writes to its inputs is written to these.

        Raises:
            ProgramCrashError: If the child dies. The next call starts another.
        """
        child, connection, log = self._running or self._start()
        tensors = [tensor.detach() for tensor in tensors]
        try:
            # The pipe's own pickler would move the tensors to shared memory.
            connection.send_bytes(pickle.dumps(tensors))
            reply = pickle.loads(connection.recv_bytes())
        except (EOFError, ConnectionError):
            reply = ProgramCrashError(f"The process that ran it {child.cause()}.")
        if isinstance(reply, BaseException):
            log.seek(0)
            if printed := log.read().decode(errors="replace").strip():
                reply.add_note(f"It printed:\n{clipped(printed)}")
            self.close()
            raise reply
        outputs, written = reply
        for index, tensor in written.items():
            tensors[index].copy_(tensor)
        return [*outputs]

    def close(self) -> None:
        self._running = None
        self._stack.close()

    def _start(self) -> _Running:
        log = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

        def start(connection: Connection) -> int:
            return fork(partial(_serve, self._function, connection, log))

        self._running = _Running(*self._stack.enter_context(started(start)), log)
        return self._running


def _serve(function: FlatFunction, connection: Connection, log: IO[bytes]) -> None:
    faulthandler.disable()
    os.dup2(log.fileno(), _STDERR)
    # The forking thread would wait for its OpenMP pool, which was not forked.
    thread = threading.Thread(target=_answer, args=(function, connection))
    thread.start()
    thread.join()


def _answer(function: FlatFunction, connection: Connection) -> None:
    torch.init_num_threads()
    while True:
        message = connection.recv_bytes()
        tensors, before = pickle.loads(message), pickle.loads(message)
        try:
            outputs = function([*tensors])
            changed = (not same_data(*p) for p in zip(before, tensors, strict=True))
            written = {i: tensors[i] for i, differs in enumerate(changed) if differs}
            reply = pickle.dumps((outputs, written))
        except Exception as error:
            reply = pickle.dumps(sendable(error))
        connection.send_bytes(reply)
