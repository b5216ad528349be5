"""Which of a call's arguments a file takes, and whether they fit."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import torch
from torch import nn

from fxwidgets.compat.dims import DeclaredDim
from fxwidgets.compat.pytrees import IMPORT_TREE_LEAVES, leaves
from fxwidgets.faults.scripts.layout import bracketed_compactly
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.records.notation import counted, listed, tensor_type
from fxwidgets.targets.artifacts.artifact import Artifact, Port
from fxwidgets.values.inputs import (
    InputSet,
    by_name,
    describe,
    in_signature_order,
    signature_of,
)
from fxwidgets.values.nested import flatten

# For a dtype of an argument, those that deployed files take in its place.
_NARROWER = {
    torch.float32: (torch.float16, torch.bfloat16),
    torch.int64: (torch.int32,),
}
_MAX_LISTED = 8


class InputBinding:
    """The argument for each input of a file, in calls of one structure.

    Names are matched first, and the rest goes by the order of ``forward``'s parameters.

    Attributes:
        names: For each input of the file, the name of its argument.
        unused: The names of the tensors that the file does not take.

    Raises:
        ValueError: If the example does not fit. The text follows "does not fit: ".
    """

    def __init__(
        self, artifact: Artifact, module: nn.Module, example: InputSet
    ) -> None:
        self.artifact, self._signature = artifact, signature_of(module.forward)
        given, ports = self.arguments(example), artifact.inputs
        self._check_constants(given)
        usable = {k: v for k, v in given.items() if _is_tensor_or_number(v)}
        by_key = {comparable(name): name for name in usable}
        named = {p: by_key.pop(comparable(p.name), None) for p in ports}
        for port in (port for port in ports if named[port] is None):
            named[port] = by_key.pop(comparable(_traced_name(port, usable)), None)
        rest = [port for port in ports if named[port] is None]
        self._refuse_missing(rest, example)
        left = {name: usable[name] for name in by_key.values()}
        in_order = iter(self._in_order(rest, left, given))
        self.names = [named[port] or next(in_order) for port in ports]
        tensors = (name for name, value in given.items() if torch.is_tensor(value))
        self.unused = [name for name in tensors if name not in self.names]
        for port, name in self.pairs:
            if problem := _misfit(port, given[name]):
                own = "" if port.name == name else f", as its input `{port.name}`"
                raise ValueError(
                    f"`{name}` is {describe(given[name])}. {problem}{own}."
                )

    @property
    def pairs(self) -> list[tuple[Port, str]]:
        return [*zip(self.artifact.inputs, self.names, strict=True)]

    def arguments(self, input_set: InputSet) -> dict[str, Any]:
        """Each leaf of a call by name, with the defaults that are numbers."""
        given = by_name(self._signature, in_signature_order(self._signature, input_set))
        parameters = self._signature.parameters.values()
        defaults = {
            each.name: each.default
            for each in parameters
            if each.name not in given and isinstance(each.default, int | float)
        }
        named = (item for k, v in given.items() for item in flatten(v).named(k))
        return dict(named) | defaults

    def feed(self, input_set: InputSet) -> list[Any]:
        """A value for each input of the file."""
        given = self.arguments(input_set)
        return [_converted(port, given[name]) for port, name in self.pairs]

    def source(self, script: Script, example: InputSet) -> str:
        """As ``feed``, as an expression that reads ``args`` and ``kwargs``."""
        script.imports.add(IMPORT_TREE_LEAVES)
        example = example.copy()  # A tensor that is passed twice has two places.
        given = self.arguments(example)
        places = {id(leaf): at for at, leaf in enumerate(leaves(example[:]))}
        items = []
        for port, name in self.pairs:
            at, value = places.get(id(given[name])), given[name]
            leaf = f"tree_leaves((args, kwargs))[{at}]"
            leaf = script.source(value) if at is None else leaf
            cast = f"torch.as_tensor({leaf}).to({port.dtype})"
            is_ready = port.dtype in (None, getattr(value, "dtype", None))
            items.append(leaf if is_ready else cast)
        return bracketed_compactly("[", items, "]")

    def _check_constants(self, given: Mapping[str, Any]) -> None:
        constants = {comparable(k): v for k, v in self.artifact.constants.items()}
        for name, value in given.items():
            constant = constants.get(comparable(name), value)
            is_same = type(constant) is type(value) and (
                constant is value or constant == value
            )
            if not is_same:
                raise ValueError(
                    f"`{name}` is {describe(value)}. The file was exported with "
                    f"{describe(constant)}, and takes nothing else."
                )

    def _refuse_missing(self, ports: Sequence[Port], example: InputSet) -> None:
        """An input that is named as a parameter must not get another's argument."""
        given = by_name(self._signature, example)
        parameters = self._signature.parameters
        names = [p.name for p in ports if p.name in parameters]
        if missing := [name for name in names if given.get(name) is None]:
            raise ValueError(f"the file also takes {quoted(missing)}. Pass it too.")

    def _in_order(
        self, ports: Sequence[Port], left: Mapping[str, Any], given: Mapping[str, Any]
    ) -> list[str]:
        tensors = {k: v for k, v in left.items() if torch.is_tensor(v)}
        for pool in ([*tensors.items()], [*left.items()]):
            first = [*_fitting(ports, pool)]
            if len(first) < len(ports):
                continue
            if first != [*_fitting(ports[::-1], pool[::-1])][::-1]:
                raise ValueError(
                    f"neither names nor types tell which of {quoted(dict(pool))} the "
                    f"file takes as {quoted(p.name for p in ports)}. Pass only those "
                    "that it takes, or name its inputs as `forward` does."
                )
            return first
        if len(ports) == len(tensors):
            return [*tensors]  # So that the one which does not fit is named.
        inputs = self.artifact.inputs
        types = (f"{port.name}: {port_type(port)}" for port in inputs)
        passed = [name for name, value in given.items() if torch.is_tensor(value)]
        raise ValueError(
            f"the file takes {counted(len(inputs), 'input')}, {quoted(types)}, and the "
            f"model is given {counted(len(passed), 'tensor')}"
            + (f", {quoted(passed)}." if passed else ".")
        )


def check_inputs(
    artifact: Artifact, module: nn.Module, input_sets: Sequence[InputSet]
) -> None:
    """Raise a ``ValueError`` for the first input set that the file cannot take."""
    for index, input_set in enumerate(input_sets):
        try:
            InputBinding(artifact, module, input_set)
        except ValueError as error:
            label = f"Input set {index}" if input_sets[1:] else "The input set"
            message = f"{label} does not fit {artifact.path.name}: {error}"
            raise ValueError(message) from None


def comparable(name: str) -> str:
    """A name as exporters spell it: ``masks['a']`` as ``masks_a``."""
    return re.sub(r"\W+", "_", name).strip("_").lower()


def quoted(names: Iterable[str]) -> str:
    """The first few names as code, in a list."""
    items = [f"`{name}`" for name in names]
    if len(items) > _MAX_LISTED:
        items[_MAX_LISTED - 1 :] = [f"{len(items) - _MAX_LISTED + 1} more"]
    return listed(items, "and")


def port_type(port: Port) -> str:
    """Such as ``f32[batch, 8]``."""
    dtype = str(port.dtype or "").removeprefix("torch.")
    if port.shape is None:
        return dtype or "any type"
    return tensor_type(dtype, map(_axis_text, port.shape)) if dtype else "a number"


def _axis_text(axis: int | DeclaredDim) -> str:
    if isinstance(axis, int):
        return str(axis)
    if axis.root is None:
        high = "" if axis.high == math.inf else axis.high
        return f"{axis.low}..{high}" if axis.low else f"≤{high}" if high else "?"
    scale = f"{axis.scale}*" * (axis.scale != 1)
    return f"{scale}{axis.root}" + f"{axis.offset:+}" * bool(axis.offset)


def _is_tensor_or_number(value: Any) -> bool:
    return isinstance(value, torch.Tensor | int | float)


def _traced_name(port: Port, arguments: Mapping[str, Any]) -> str:
    """The argument that TorchScript's exporter means by a name like ``onnx::Add_2``."""
    found = re.fullmatch(r"\w+::\w+_(\d+)", port.name)
    name = next(islice(arguments, int(found[1]), None), "") if found else ""
    return name if name and not _misfit(port, arguments[name]) else ""


def _fitting(ports: Sequence[Port], pool: Sequence[tuple[str, Any]]) -> Iterator[str]:
    """For each port in turn, the next argument that fits it, while there is one."""
    remaining = iter(pool)
    for port in ports:
        for name, value in remaining:
            if not _misfit(port, value):
                yield name
                break


def _converted(port: Port, value: Any) -> Any:
    if port.dtype is None:
        return value
    if not torch.is_tensor(value):
        return torch.tensor(value, dtype=port.dtype)
    if value.is_complex() and not port.dtype.is_complex:  # ONNX takes real pairs.
        return torch.view_as_real(value.resolve_conj())
    is_narrower = port.dtype in _NARROWER.get(value.dtype, ())
    return value.to(port.dtype) if is_narrower else value


def _misfit(port: Port, value: Any) -> str | None:
    """Why the port cannot take the value, as a sentence with no full stop."""
    takes = f"The file takes {port_type(port)}"
    if port.dtype is None:
        return takes if port.shape == () and torch.is_tensor(value) else None
    if isinstance(value, float) and not port.dtype.is_floating_point:
        return takes
    tensor = _converted(port, value)
    if tensor.dtype != port.dtype:
        return f"{takes}, which has another dtype"
    if port.shape is None:
        return None
    if tensor.dim() != len(port.shape):
        return f"{takes}, which has {counted(len(port.shape), 'axis', 'axes')}"
    for index, (axis, size) in enumerate(zip(port.shape, tensor.shape, strict=True)):
        if isinstance(axis, int):
            if size != axis:
                return f"{takes}, with axis {index} fixed at {axis}"
            continue
        root, rest = divmod(size - axis.offset, axis.scale)
        if rest or not axis.low <= root <= axis.high:
            bounds = range_text(axis)
            return f"{takes}, with axis {index} {bounds}" if bounds else takes
    return None


def range_text(axis: DeclaredDim) -> str:
    """Such as "from 4 to 64", for the axis's own size; empty if it has no bound."""
    low, high = (axis.scale * end + axis.offset for end in (axis.low, axis.high))
    if axis.high == math.inf:
        return f"at least {low}" if axis.low else ""
    return f"from {low} to {high}" if axis.low else f"at most {high}"
