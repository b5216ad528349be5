"""``Dim``s and hints as source, each under a variable with its axis's name."""

import keyword
import re
from collections.abc import Iterable
from typing import Any

from torch.export import Dim

from fxwidgets.compat import dynamic_shapes
from fxwidgets.compat.constraints import InputSize, SizeRange

_WHY_A_HINT = "Torch infers its other constraints."


class DimWriter:
    """Defines a variable for each distinct size, and gives the source that uses it."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.lines: list[str] = []
        self._taken = {*reserved, "torch", "copy", "io", "pytree", "Dim"}
        self._sources: dict[Any, str] = {}

    def declared(self, dim: Any, *, strings: bool) -> str:
        """An entry of the user's specification, as it is."""
        if isinstance(dim, str):
            return repr(dim) if strings else self.hint(dim, Dim.DYNAMIC)
        if not isinstance(dim, Dim):
            return hint_source(dim)
        root, factor, offset = dynamic_shapes.linear_form(dim)
        if (name := root.__name__) not in self._sources:
            high = root.max if isinstance(root.max, int) else None
            bounds = SizeRange(root.min or None, high)
            self._define(name, name, f"Dim({_with_bounds(bounds, repr(name))})")
        return _linear(self._sources[name], factor, offset)

    def hint(self, name: str, hint: Any) -> str:
        """An axis of which the export tells nothing more."""
        return self._shared(name, hint_source(hint))

    def exported(self, name: str, size: InputSize, *, strings: bool) -> str:
        """An axis with the range, multiple and equalities that the export gave it."""
        if size.key in self._sources:
            return self._sources[size.key]
        if size.root is None:
            if strings and size.range == SizeRange():
                self._sources[size.key] = repr(self._unique(name))
                return self._sources[size.key]
            bounds = _with_bounds(size.range)
            hint = f"Dim.DYNAMIC({bounds})" if bounds else "Dim.DYNAMIC"
            self._sources[size.key] = self._shared(name, f"{hint}  # {_WHY_A_HINT}")
            return self._sources[size.key]
        if (root := ("root", size.root)) not in self._sources:
            is_root = (size.factor, size.offset) == (1, 0)
            variable = self._unique(_identifier(name if is_root else f"_{name}"))
            self._sources[root] = variable
            dim = f"Dim({_with_bounds(size.range, repr(variable))})"
            self.lines.append(f"{variable} = {dim}")
            if not is_root:
                source = _linear(variable, size.factor, size.offset)
                return self._define(size.key, name, source)
        return _linear(self._sources[root], size.factor, size.offset)

    def _shared(self, name: str, hint: str) -> str:
        """Axes may share a hint, which does not make them equal."""
        key = name, hint
        return self._sources.get(key) or self._define(key, name, hint)

    def _define(self, key: Any, name: str, source: str) -> str:
        variable = self._sources[key] = self._unique(_identifier(name))
        self.lines.append(f"{variable} = {source}")
        return variable

    def _unique(self, name: str) -> str:
        number, unique = 1, name
        while unique in self._taken or keyword.iskeyword(unique):
            number += 1
            unique = f"{name.rstrip('0123456789')}{number}"
        self._taken.add(unique)
        return unique


def _identifier(name: str) -> str:
    """``past+seq`` as ``past_plus_seq``."""
    text = re.sub(
        r"[^\w]",
        "_",
        name.replace("+", "_plus_").replace("-", "_minus_"),
        flags=re.ASCII,
    )
    return text if text.isidentifier() else f"_{text}"


def _linear(root: str, factor: int, offset: int) -> str:
    product = root if factor == 1 else f"{factor} * {root}"
    return f"{product} {'-+'[offset > 0]} {abs(offset)}" if offset else product


def _with_bounds(bounds: Any, *first: str) -> str:
    ends = {"min": bounds.min, "max": bounds.max}
    return ", ".join([*first, *(f"{k}={v}" for k, v in ends.items() if v is not None)])


def hint_source(hint: Any) -> str:
    bounds = _with_bounds(hint)
    return f"Dim.{hint.type.name}" + (f"({bounds})" if bounds else "")
