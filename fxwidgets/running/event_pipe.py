"""Events between a child process and its parent."""

import copy
import dataclasses
import io
import pickle
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from fxwidgets.records.live import is_live, is_picklable

Record = TypeVar("Record")


class _Pickler(pickle.Pickler):
    """Omits the ``live`` fields of records, except those that are picklable."""

    def reducer_override(self, value: Any) -> Any:
        if not dataclasses.is_dataclass(value) or isinstance(value, type):
            return NotImplemented
        live = (f for f in dataclasses.fields(value) if is_live(f))
        dropped = [f.name for f in live if not _can_send(f, getattr(value, f.name))]
        if not dropped:
            return NotImplemented
        return copy.copy, (dataclasses.replace(value, **dict.fromkeys(dropped)),)


def _can_send(declared: dataclasses.Field[Any], value: object) -> bool:
    if value is None or not is_picklable(declared):
        return value is None
    try:
        pickle.dumps(value)
    except Exception:  # It holds an instance of a local class, say.
        return False
    return True


class Sender:
    """Sends each record once, however many events refer to it: records never change."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._buffer = io.BytesIO()
        # Later protocols number their memo implicitly, which restarts with each load.
        self._pickler = _Pickler(self._buffer, protocol=3)

    def send(self, message: object) -> None:
        self._pickler.dump(message)
        self._connection.send_bytes(self._buffer.getvalue())
        self._buffer.seek(0)
        self._buffer.truncate()


class Receiver:
    """The other end of a ``Sender``."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._buffer = io.BytesIO()
        self._unpickler = pickle.Unpickler(self._buffer)

    def receive(self) -> Any:
        self._buffer.seek(0)
        self._buffer.truncate()
        self._buffer.write(self._connection.recv_bytes())
        self._buffer.seek(0)
        return self._unpickler.load()


def without_live(record: Record) -> Record:
    """A copy that can go to another process."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(record)
    copied: Record = pickle.loads(buffer.getvalue())
    return copied
