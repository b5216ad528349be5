"""Short forms of types and counts, shared by every view and printout."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

_DTYPE_PREFIXES = {
    "bfloat": "bf",
    "float": "f",
    "uint": "u",
    "int": "i",
    "complex": "c",
}


@cache
def short_dtype(dtype: str) -> str:
    """``float32`` as ``f32``."""
    for long, short in _DTYPE_PREFIXES.items():
        if dtype.startswith(long):
            return short + dtype.removeprefix(long)
    return dtype


def tensor_type(dtype: str, dims: Iterable[object]) -> str:
    """A dtype and its dimensions, as in ``f32[batch, seq, 8]``."""
    return f"{short_dtype(dtype)}[{', '.join(map(str, dims))}]"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """``1 node``, ``2 nodes``."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Sequence[object], conjunction: str) -> str:
    """``a, b and c``."""
    *others, last = [*map(str, items)] or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def single_backticks(text: str) -> str:
    """Torch's messages, which reasons quote, mark code as reStructuredText does."""
    return re.sub(r"``([^`\n]+)``", r"`\1`", text)
