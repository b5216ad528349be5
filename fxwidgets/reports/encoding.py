"""Records to JSON values and back, by the type hints of their dataclasses.

A file never names a class: what is built for each value follows from the hints alone,
so reading one can construct nothing but records.
"""

import math
from collections.abc import Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from fxwidgets.records.culprits import Kind
from fxwidgets.records.fixes import AttemptResult
from fxwidgets.records.graphs import GraphNode, Snapshot
from fxwidgets.records.limits import Effect
from fxwidgets.records.live import is_live
from fxwidgets.records.modules import Status
from fxwidgets.records.source import Location

MAX_DEPTH = 150
MAX_INTEGER = 10**30

# Many records share these. Each is written once, and referred to by its table index.
# A table refers only to those before it.
TABLES: Mapping[type, str] = {
    Location: "locations",
    GraphNode: "nodes",
    Snapshot: "graphs",
}

_OPEN_ENUMERATIONS = (Kind, Status, Effect, AttemptResult)
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_JSON_NAMES = {
    dict: "an object",
    list: "a list",
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    NoneType: "null",
}


class MalformedError(ValueError):
    """A JSON value, found at ``path``, does not fit its type hint."""

    path = ""

    def __str__(self) -> str:
        return f"{self.path.lstrip('.')} {self.args[0]}".lstrip()


class UnknownValue(str):
    """A later release's value of an open enumeration. It reads like a member."""

    @property
    def value(self) -> str:
        return str(self)


class _HintForm(NamedTuple):
    """A parsed type hint."""

    kind: Literal["scalar", "choice", "union", "items", "row", "mapping", "record"]
    cls: Any
    parts: tuple[Any, ...] = ()


class Encoder:
    """Turns records into JSON values, and collects the tables that those refer to."""

    def __init__(self) -> None:
        self.tables: dict[str, list[Any]] = {name: [] for name in TABLES.values()}
        self._indices: dict[int, int] = {}

    def encode(self, value: Any, hint: Any) -> Any:
        kind, cls, parts = _form(hint)
        if value is None:
            return None
        if kind == "scalar":
            return _write_scalar(value, cls)
        if kind == "choice":
            return value.value if isinstance(value, Enum) else value
        if kind == "union":
            own = type(value) if type(value) in parts else parts[0]
            return self.encode(value, own)
        if kind == "mapping":
            return {str(k): self.encode(v, parts[1]) for k, v in value.items()}
        if kind == "record":
            write = self._shared if cls in TABLES else self._record
            return write(value, cls)
        hints = parts if kind == "row" else parts * len(value)
        return [self.encode(*item) for item in zip(value, hints, strict=True)]

    def _record(self, record: Any, cls: type) -> dict[str, Any]:
        return {
            field.name: self.encode(value, hint)
            for field, hint in _saved_fields(cls)
            if (value := getattr(record, field.name)) is not None
            or field.default is not None
        }

    def _shared(self, record: Any, cls: type) -> int:
        if id(record) not in self._indices:
            table = self.tables[TABLES[cls]]
            table.append(self._record(record, cls))
            self._indices[id(record)] = len(table) - 1
        return self._indices[id(record)]


class Decoder:
    """Builds records from untrusted JSON values.

    Raises:
        MalformedError: With the path of the first value that does not fit.
    """

    def __init__(self, document: Mapping[str, Any]) -> None:
        self._tables: dict[type, list[Any]] = {}
        for cls, name in TABLES.items():
            table = self._tables[cls] = []
            rows = document.get(name)
            try:
                for row in _expect(rows, list):
                    table.append(self._record(row, cls, 0))
            except MalformedError as error:
                index = f"[{len(table)}]" if type(rows) is list else ""
                error.path = name + index + error.path
                raise

    def decode(self, data: Any, hint: Any, key: str | int, depth: int = 0) -> Any:
        """Decode ``data`` as a ``hint``. ``key`` is its key or index, for errors."""
        try:
            if depth > MAX_DEPTH:
                raise MalformedError("is nested too deeply")
            return self._decode(data, hint, depth + 1)
        except MalformedError as error:
            here = f"[{key}]" if isinstance(key, int) else f".{key[:40]}"
            error.path = (here + error.path)[:200]
            raise

    def _decode(self, data: Any, hint: Any, depth: int) -> Any:
        kind, cls, parts = _form(hint)
        if kind == "scalar":
            return _read_scalar(data, cls)
        if kind == "choice":
            return _read_choice(data, parts)
        if kind == "union":
            own = type(data) if type(data) in parts else parts[0]
            return self._decode(data, own, depth)
        if kind == "mapping":
            entries = _expect(data, dict).items()
            return {k: self.decode(v, parts[1], k, depth) for k, v in entries}
        if kind == "record":
            shared = cls in TABLES
            return self._shared(data, cls) if shared else self._record(data, cls, depth)
        hints = parts if kind == "row" else parts * len(_expect(data, list))
        if len(hints) != len(_expect(data, list)):
            raise MalformedError(f"should have {len(hints)} items, not {len(data)}")
        return cls([self.decode(v, hints[i], i, depth) for i, v in enumerate(data)])

    def _record(self, data: Any, cls: type, depth: int) -> Any:
        _expect(data, dict)
        values = {}
        for field, hint in _saved_fields(cls):
            if (name := field.name) in data:
                values[name] = self.decode(data[name], hint, name, depth)
            elif field.default is MISSING and field.default_factory is MISSING:
                raise MalformedError(f"lacks {name!r}")
        try:
            return cls(**values)
        except ValueError as error:
            raise MalformedError(f"is inconsistent: {error}") from None

    def _shared(self, data: Any, cls: type) -> Any:
        table, name = self._tables[cls], TABLES[cls]
        if not 0 <= (index := _read_scalar(data, int)) < len(table):
            raise MalformedError(f"refers to {name}[{index}], which is not there")
        return table[index]


@cache
def _saved_fields(cls: type) -> list[tuple[Field[Any], Any]]:
    hints = get_type_hints(cls)
    return [(f, hints[f.name]) for f in fields(cls) if f.init and not is_live(f)]


@cache
def _form(hint: Any) -> _HintForm:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        none_last = sorted(parts, key=lambda part: part is NoneType)
        return _HintForm("union", None, tuple(none_last))
    if origin is Literal:
        return _HintForm("choice", None, parts)
    if origin is tuple and parts[-1] is not Ellipsis:
        return _HintForm("row", tuple, parts)
    if origin in (tuple, list):
        return _HintForm("items", origin, parts[:1])
    if origin in (dict, Mapping) and parts[0] is str:
        return _HintForm("mapping", dict, parts)
    if is_dataclass(hint):
        return _HintForm("record", hint)
    if isinstance(hint, type) and issubclass(hint, Enum):
        return _HintForm("choice", None, tuple(hint))
    if hint in (str, int, float, bool, NoneType):
        return _HintForm("scalar", hint)
    raise TypeError(f"A field of type {hint} cannot be saved; declare it with live().")


def _write_scalar(value: Any, cls: type) -> Any:
    if cls is float and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return cls(value)


def _read_scalar(data: Any, cls: type) -> Any:
    if type(data) is int and abs(data) > MAX_INTEGER and cls is not float:
        raise MalformedError("is too large a number")
    # Tools that rewrite JSON do not keep 2.0 and 2 apart.
    if cls is float and type(data) is int:
        return float(str(data))
    if cls is int and type(data) is float and data.is_integer():
        return _read_scalar(int(data), int)
    if cls is float and type(data) is str and data in _NOT_FINITE:
        return _NOT_FINITE[data]
    return _expect(data, cls)


def _read_choice(data: Any, choices: tuple[Any, ...]) -> Any:
    names = [c.value if isinstance(c, Enum) else c for c in choices]
    if data not in names:
        if type(data) is str and isinstance(choices[0], _OPEN_ENUMERATIONS):
            return UnknownValue(data)
        raise MalformedError(f"should be one of {', '.join(map(repr, names))}")
    return choices[names.index(data)]


def _expect(data: Any, cls: type) -> Any:
    if type(data) is not cls:
        given = _JSON_NAMES[type(data)]
        raise MalformedError(f"should be {_JSON_NAMES[cls]}, not {given}")
    return data
