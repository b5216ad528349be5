"""Encoding values as JSON: shared values, non-finite numbers, compression, errors."""

import base64
import gzip
import json
import math
import sys
import traceback
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

Json = dict[str, Any]
Value = TypeVar("Value", bound=Hashable)


class Table(Generic[Value]):
    """Values that are sent once and referred to by index."""

    def __init__(self) -> None:
        self._indices: dict[Value, int] = {}

    def place(self, value: Value) -> int:
        return self._indices.setdefault(value, len(self._indices))

    @property
    def values(self) -> list[Value]:
        return list(self._indices)


def finite(number: float | None) -> float | None:
    """An error as JSON can hold it: NaN and infinity become the largest float."""
    if number is None or math.isfinite(number):
        return number
    return sys.float_info.max


def json_text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def packed(value: object) -> str:
    """Compressed JSON in base64, which is safe to embed in HTML."""
    zipped = gzip.compress(json_text(value).encode(), 1, mtime=0)
    return base64.b64encode(zipped).decode()


def internal_error() -> Json:
    """The exception being handled, as the front end shows it."""
    return {
        "error": "fxwidgets failed to show this, which is no fault of the model.",
        "traceback": traceback.format_exc(),
    }
