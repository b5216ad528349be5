"""Fields that hold objects of the running process, which are never saved."""

from dataclasses import Field, field
from typing import Any


def live(*, picklable: bool = False) -> Any:
    """Declare a dataclass field that is ``None`` once it has left its process.

    Args:
        picklable: Whether a child process sends it to its parent, if it can.
    """
    return field(default=None, compare=False, repr=False, metadata={"live": picklable})


def is_live(declared: Field[Any]) -> bool:
    return "live" in declared.metadata


def is_picklable(declared: Field[Any]) -> bool:
    return bool(declared.metadata.get("live"))
