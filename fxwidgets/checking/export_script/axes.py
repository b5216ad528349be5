"""A script's dynamic axes: their names, their ranges and ``dynamic_shapes``."""

import keyword
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from fxwidgets.checking.export_script.source import ExportScript, listed, parts_of
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat import dynamic_shapes
from fxwidgets.compat.constraints import InputSize, SizeRange, input_sizes
from fxwidgets.compat.pytrees import leaves
from fxwidgets.eager.declarations import declared_name, leaves_of
from fxwidgets.eager.dimensions import Axis, role
from fxwidgets.eager.shape_specs import (
    bound_arguments,
    small_axes,
    tensor_names,
    tensors_of,
)
from fxwidgets.faults.scripts.literals import literal
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import form_of

_Place = tuple[int, int]


class ScriptAxes:
    """The dynamic axes of a request.

    Args:
        table: The module table's names for the axes whose sizes differ.
        captured: The export's program, from which the ranges are read.

    Attributes:
        request: What was exported.
        names: The user's or the table's, by tensor position and axis.
    """

    def __init__(
        self,
        request: ExportRequest,
        table: Mapping[Axis, str],
        captured: ExportedProgram | None,
    ) -> None:
        self.request, self._captured = request, captured
        self._example = request.sample.copy()
        tensors = tensors_of(self._example)
        self.names = {
            (at, axis): declared_name(request.declared.get((at, axis)))
            or table.get((name, axis))
            or role(name, axis, tensors[at].dim())
            for at, name in enumerate(tensor_names(request.module, self._example))
            for axis in request.axes[at]
        }

    @property
    def has_small_sizes(self) -> bool:
        """Whether torch would specialise an axis or its root on some input set."""
        for tensors in map(tensors_of, self.request.input_sets.values()):
            for at, axis in self.names:
                size = self._sizes.get((at, axis))
                least = max(2, 2 * size.factor + size.offset) if size else 2
                if tensors[at].shape[axis] < least:
                    return True
        return False

    def define_shapes(self, script: ExportScript, *, strings: bool = False) -> str:
        """Statements that bind ``dynamic_shapes``.

        Args:
            strings: Whether the exporter takes a string for a named ``Dim.DYNAMIC``.
        """
        request = self.request
        if not self.names and not request.integers:
            return "dynamic_shapes = None"
        script.imports.add("from torch.export import Dim")
        dims = _DimWriter(script)
        if any(map(declared_name, request.declared.values())):
            sources = {
                at: dims.declared(dim, strings=strings)
                for at, dim in request.declared.items()
            }
        else:
            # Beside a dynamic int, ONNX's exporter would not convert a string.
            sources = self._as_exported(dims, strings=strings and not request.integers)
        return "\n".join([*dims.lines, self._specification(sources)])

    def _as_exported(self, dims: "_DimWriter", *, strings: bool) -> dict[_Place, str]:
        sizes = self._sizes
        # A root takes the name of the axis that it equals, so that one goes first.
        derived = {at for at, size in sizes.items() if size.offset or size.factor > 1}
        return {
            at: dims.exported(self.names[at], sizes[at], strings=strings)
            if at in sizes
            else dims.hint(self.names[at], self.request.declared.get(at, Dim.DYNAMIC))
            for at in sorted(self.names, key=derived.__contains__)
        }

    @cached_property
    def _sizes(self) -> dict[_Place, InputSize]:
        request, parts = self.request, leaves(self._example[:])
        # A size-oblivious export has other guards than the ranges account for.
        if self._captured is None or any(small_axes(request.sample, request.axes)):
            return {}
        shapes = [[*part.shape] if torch.is_tensor(part) else None for part in parts]
        positions = {id(t): at for at, t in enumerate(tensors_of(self._example))}
        found = input_sizes(self._captured, shapes)
        sizes = {(positions[id(parts[i])], axis): s for (i, axis), s in found.items()}
        return {at: size for at, size in sizes.items() if at in self.names}

    def _specification(self, sources: Mapping[_Place, str]) -> str:
        request, entries = self.request, {}
        for at, tensor in enumerate(tensors_of(self._example)):
            if axes := [f"{axis}: {sources[at, axis]}" for axis in request.axes[at]]:
                entries[id(tensor)] = _Entry(f"{{{', '.join(axes)}}}")
        wrapped = InputSet(*dynamic_shapes.with_ints_wrapped(self._example[:]))
        parts = leaves_of(wrapped)
        for at, hint in request.integers.items():
            entries[id(parts[at])] = _Entry(_hint_source(hint))
        arguments = bound_arguments(request.module, wrapped)
        spec = dynamic_shapes.spec_of_entries(arguments, entries)
        items = [f"{k!r}: {literal(v, self._special)}" for k, v in spec.items()]
        return listed("dynamic_shapes = {", items, "}")

    def _special(self, value: Any, _: int) -> str | None:
        if isinstance(value, _Entry):
            return value
        if (
            type(value) is list
            and len(value) > 2
            and value.count(value[0]) == len(value)
        ):
            return f"[{literal(value[0], self._special)}] * {len(value)}"
        if type(value) in (tuple, list, dict) or form_of(type(value)) == "leaf":
            return None
        # Torch wants the input's own class, which a script may be unable to import.
        source = next(s for s, v in parts_of(self._example) if type(v) is type(value))
        plain = dict(value) if isinstance(value, dict) else [*value]
        make = "._make" if hasattr(value, "_make") else ""
        return f"type({source}){make}({literal(plain, self._special)})"


class _Entry(str):
    """The source of a specification's entry for one tensor or int."""

    __slots__ = ()


class _DimWriter:
    """Defines a variable for each distinct size, and gives the source that uses it."""

    def __init__(self, script: ExportScript) -> None:
        self.lines: list[str] = []
        self._taken = {*script.reserved, "torch", "copy", "io", "pytree", "Dim"}
        self._sources: dict[Any, str] = {}

    def declared(self, dim: Any, *, strings: bool) -> str:
        """An entry of the user's specification, as it is."""
        if isinstance(dim, str):
            return repr(dim) if strings else self.hint(dim, Dim.DYNAMIC)
        if not isinstance(dim, Dim):
            return _hint_source(dim)
        root, factor, offset = dynamic_shapes.linear_form(dim)
        if (name := root.__name__) not in self._sources:
            high = root.max if isinstance(root.max, int) else None
            bounds = SizeRange(root.min or None, high)
            self._define(name, name, f"Dim({_with_bounds(bounds, repr(name))})")
        return _linear(self._sources[name], factor, offset)

    def hint(self, name: str, hint: Any) -> str:
        """An axis of which the export tells nothing more."""
        source = _hint_source(hint)
        return self._sources.get((name, source)) or self._define(
            (name, source), name, source
        )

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
            why = "  # A named Dim cannot state its constraints."
            return self._define(size.key, name, hint + why)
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


def _hint_source(hint: Any) -> str:
    bounds = _with_bounds(hint)
    return f"Dim.{hint.type.name}" + (f"({bounds})" if bounds else "")
