"""A script's dynamic axes: their names, their ranges and ``dynamic_shapes``."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from fxwidgets.checking.export_script.dims import DimWriter, hint_source
from fxwidgets.checking.export_script.source import parts_of
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat import dynamic_shapes
from fxwidgets.compat.constraints import InputSize, input_sizes
from fxwidgets.compat.pytrees import leaves
from fxwidgets.eager.declarations import declared_name, leaves_of
from fxwidgets.eager.dimensions import Axis, role
from fxwidgets.eager.shape_specs import (
    AxisNames,
    bound_arguments,
    small_axes,
    tensor_names,
    tensors_of,
)
from fxwidgets.faults.scripts.layout import bracketed_compactly
from fxwidgets.faults.scripts.literals import literal
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import form_of

MAX_NAMESAKES = 4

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
        names = tensor_names(request.module, self._example)
        self._roles = {
            (at, axis): role(name, axis, tensors[at].dim())
            for at, name in enumerate(names)
            for axis in request.axes[at]
        }
        self.names = {
            (at, axis): declared_name(request.declared.get((at, axis)))
            or table.get((names[at], axis), conventional)
            for (at, axis), conventional in self._roles.items()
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

    def define_shapes(self, script: Script, *, strings: bool = False) -> str:
        """Statements that bind ``dynamic_shapes``.

        Args:
            strings: Whether the exporter takes a string for a named ``Dim.DYNAMIC``.
        """
        request = self.request
        if not self.names and not request.integers:
            return "dynamic_shapes = None"
        script.imports.add("from torch.export import Dim")
        dims = DimWriter(script.reserved)
        if any(map(declared_name, request.declared.values())):
            sources = {
                at: dims.declared(request.bounds.get(at, dim), strings=strings)
                for at, dim in request.declared.items()
            }
        else:
            # Beside a dynamic int, ONNX's exporter would not convert a string.
            sources = self._as_exported(dims, strings=strings and not request.integers)
        return "\n".join([*dims.lines, self._specification(sources)])

    def _as_exported(self, dims: DimWriter, *, strings: bool) -> dict[_Place, str]:
        sizes, sources = _without_crowds(self._sizes, self.names), {}

        def is_derived(at: _Place) -> bool:
            size = sizes.get(at)
            is_formula = not self.names[at].isidentifier()
            return is_formula or bool(size and (size.offset or size.factor > 1))

        # A root takes the name of the axis that it equals, so that one goes first.
        for at in sorted(self.names, key=is_derived):
            name, size = self.names[at], sizes.get(at)
            if size is None:
                hint = self.request.declared.get(at, Dim.DYNAMIC)
                sources[at] = dims.hint(name, self.request.bounds.get(at, hint))
                continue
            if size.is_free and not name.isidentifier():  # The table guessed a formula.
                name = self._roles[at]
            sources[at] = dims.exported(name, size, strings=strings)
        return sources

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
            entries[id(parts[at])] = _Entry(
                hint_source(request.bounds.get((at, None), hint))
            )
        arguments = bound_arguments(request.module, wrapped)
        spec = dynamic_shapes.spec_of_entries(arguments, entries)
        items = [f"{k!r}: {literal(v, self._special)}" for k, v in spec.items()]
        return bracketed_compactly("dynamic_shapes = {", items, "}")

    def _special(self, value: Any, _: int) -> str | None:
        if isinstance(value, _Entry):
            return value
        if type(value) is list and len(value) > 2:
            items = [literal(item, self._special) for item in value]
            is_uniform = len(set(items)) == 1
            return (
                f"[{items[0]}] * {len(items)}"
                if is_uniform
                else bracketed_compactly("[", items, "]")
            )
        if type(value) in (tuple, list, dict) or form_of(type(value)) == "leaf":
            return None
        # Torch wants the input's own class, which a script may be unable to import.
        source = next(s for s, v in parts_of(self._example) if type(v) is type(value))
        plain = dict(value) if isinstance(value, dict) else [*value]
        make = "._make" if hasattr(value, "_make") else ""
        return f"type({source}){make}({literal(plain, self._special)})"


def _without_crowds(
    sizes: Mapping[_Place, InputSize], names: AxisNames
) -> dict[_Place, InputSize]:
    """Turn to hints the many sizes of one name, such as each layer's ``past``."""
    by_name, by_root = defaultdict(set), defaultdict(set)
    for at, size in sizes.items():
        by_name[names[at]].add(size.key)
        by_root[size.root].add(size.key)
    return {
        at: replace(size, root=None)
        if len(by_name[names[at]]) > MAX_NAMESAKES
        and len(by_root[size.root]) == size.factor == 1
        else size
        for at, size in sizes.items()
    }


class _Entry(str):
    """The source of a specification's entry for one tensor or int."""

    __slots__ = ()
