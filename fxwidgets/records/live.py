"""Fields that hold objects of the running process, which are never saved or sent."""

from dataclasses import Field, field
from typing import Any


def live() -> Any:
    """Declare a dataclass field that is ``None`` once it has left its process."""
    return field(default=None, compare=False, repr=False, metadata={"live": True})


def is_live(declared: Field[Any]) -> bool:
    return "live" in declared.metadata
