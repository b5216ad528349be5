"""Pickling what cannot be written as source, for a process that has only libraries."""

import io
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from fxwidgets.faults.scripts.definitions import is_installed

UNPICKLED = '''\
def unpickled(content):
    """An object with no source. It refers to this script's own objects by name."""

    class Unpickler(pickle.Unpickler):
        persistent_load = globals().get

    return Unpickler(io.BytesIO(content)).load()'''


def pickled(value: Any, name_of: Callable[[Any], str | None], room: int) -> bytes:
    """The pickle, with the code of every module that is not installed.

    Args:
        name_of: The script's variable for a part of the value, if it has one.

    Raises:
        Exception: If it cannot be pickled, or takes more than ``room`` bytes.
    """

    class File(io.BytesIO):
        def write(self, data: Any) -> int:
            if self.tell() + memoryview(data).nbytes > room:
                raise OverflowError("It is too large to keep.")
            return super().write(data)

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: Any) -> str | None:
            return None if part is value else name_of(part)

        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, type | FunctionType):
                by_value(sys.modules.get(part.__module__))
            elif isinstance(part, ModuleType):
                by_value(part)
            return super().reducer_override(part)

    def by_value(module: ModuleType | None) -> None:
        registered = cloudpickle.list_registry_pickle_by_value()
        if module and not (
            is_installed(module.__name__) or module.__name__ in registered
        ):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)

    with ExitStack() as stack, File() as file:
        Pickler(file).dump(value)
        return file.getvalue()
