"""The option ``dynamic_axes``, as each of the two ONNX exporters reads it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import nn
from torch.export import Dim

from fxwidgets.compat.dynamic_shapes import converted_axes
from fxwidgets.compat.pytrees import leaves
from fxwidgets.eager.declarations import (
    Declaration,
    Specification,
    declare_by_name,
    read_spec,
)
from fxwidgets.eager.shape_specs import extra_keywords
from fxwidgets.records.notation import counted
from fxwidgets.targets.onnx.inputs import traced_inputs
from fxwidgets.values.inputs import InputSet, by_name, signature_of


def without_negative_axes(dynamic_axes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with no negative axis, which can make TorchScript's exporter abort."""

    def kept(axes: Any) -> Any:
        if not axes:
            return axes
        valid = [axis for axis in axes if not (isinstance(axis, int) and axis < 0)]
        return {axis: axes[axis] for axis in valid} if isinstance(axes, dict) else valid

    return {name: kept(axes) for name, axes in dynamic_axes.items()}


class AxesByName(Specification):
    """As TorchScript's exporter reads it: each key names an input or an output."""

    option = "dynamic_axes"

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options, self._axes = options, options["dynamic_axes"]
        entries = self._axes.values() if isinstance(self._axes, Mapping) else [""]
        if not all(isinstance(each, dict | list | None) for each in entries):
            raise TypeError(
                "dynamic_axes must map each name to a dict or a list of axes, such as "
                f"{{'x': {{0: 'batch'}}}} or {{'x': [0]}}, not {self._axes!r}."
            )

    def __repr__(self) -> str:
        return f"dynamic_axes={self._axes}"

    def declare(
        self, module: nn.Module, input_sets: Mapping[int, InputSet]
    ) -> Declaration:
        example = next(iter(input_sets.values()))
        inputs = traced_inputs(module, example, self._options.get("input_names"))
        entries = {
            own: axes if isinstance(axes, dict) else dict.fromkeys(axes, Dim.DYNAMIC)
            for name, own in zip(inputs.names, inputs.own_names, strict=True)
            if (axes := self._axes.get(name))
        }
        found = declare_by_name(module, example, entries)
        return replace(found, notes=[*found.notes, *self._unnamed(inputs.names)])

    def _unnamed(self, inputs: list[str]) -> Iterator[str]:
        given = [self._options.get(k) or () for k in ("input_names", "output_names")]
        for name in self._axes:
            if not any(name in names for names in given):
                effect = (
                    f"Your own export needs `input_names={inputs}`."
                    if name in inputs
                    else "The exporter ignores it."
                )
                yield (
                    f"`dynamic_axes` has `{name}`, which is in neither `input_names` "
                    f"nor `output_names`. {effect}"
                )


class AxesInOrder(AxesByName):
    """As ``dynamo=True`` reads it: one entry for each input in turn, by position."""

    overrides_dynamic_shapes = False

    def declare(
        self, module: nn.Module, input_sets: Mapping[int, InputSet]
    ) -> Declaration:
        example = next(iter(input_sets.values()))
        if extra := extra_keywords(module, example):
            raise ValueError(
                f"With it, torch.onnx.export drops the argument {extra[0]!r}, which "
                "goes into **kwargs. Use dynamic_shapes."
            )
        try:
            spec = converted_axes(module.forward, *example, self._options)
        except ValueError as error:
            wanted = counted(len(leaves(example[:])), "input")
            raise ValueError(
                f"torch.onnx.export needs a name for each of the {wanted}, in it or in "
                f"input_names, and any other key in output_names. {error}"
            ) from None
        found = read_spec(module, example, spec)
        return replace(
            found, notes=[*found.notes, *self._surprises(module, input_sets, found)]
        )

    def _surprises(
        self, module: nn.Module, input_sets: Mapping[int, InputSet], found: Declaration
    ) -> Iterator[str]:
        has_names = self._axes.keys() & {*(self._options.get("input_names") or ())}
        if has_names and super().declare(module, input_sets).axes != found.axes:
            yield (
                "torch.onnx.export gives the entries of `dynamic_axes` to the inputs "
                "in order, whatever their names, so some went to another input. List "
                "every input there, in order, or use `dynamic_shapes`."
            )
        signature = signature_of(module.forward)
        example = next(iter(input_sets.values()))
        given = by_name(signature, example)
        skipped = [n for n in [*signature.parameters][: len(given)] if n not in given]
        if example.kwargs and skipped:
            yield (
                "With `dynamic_axes`, torch.onnx.export passes keyword arguments by "
                f"position, so one went to `{skipped[0]}`. Use `dynamic_shapes`."
            )
