"""A file's own dynamic axes, as the specification that probes follow."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import nn
from torch.export import Dim

from fxwidgets.compat.dims import DeclaredDim
from fxwidgets.eager.declarations import (
    Declaration,
    Specification,
    leaves_of,
    with_leaves_changed,
)
from fxwidgets.eager.dimensions import role
from fxwidgets.eager.shape_specs import sizes_by_axis, tensor_names
from fxwidgets.targets.artifacts.artifact import Artifact, Port
from fxwidgets.targets.artifacts.inputs import InputBinding
from fxwidgets.values.inputs import InputSet

_GENERATED = re.compile(r"\bs\d+\b")  # The symbols of torch.export.


class FileAxes(Specification):
    """The axes that a file declares dynamic, on the arguments that it takes."""

    option = "artifact"

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact

    def __repr__(self) -> str:
        return "the file's own"

    def declare(
        self, module: nn.Module, input_sets: Mapping[int, InputSet]
    ) -> Declaration:
        example = next(iter(input_sets.values()))
        binding = InputBinding(self._artifact, module, example)
        names, sizes = (
            tensor_names(module, example),
            sizes_by_axis([*input_sets.values()]),
        )
        dims = {
            (names.index(name), axis): _as_declared(dim)
            for port, name in binding.pairs
            if name in names
            for axis, dim in enumerate(port.shape or ())
            if isinstance(dim, DeclaredDim)
            and not (
                port.has_only_bounds and {*sizes[names.index(name)][axis]} == {dim.high}
            )
        }
        # The model may still need an argument that the file lacks to keep in step.
        alike = {(axis, sizes[at][axis]): dim for (at, axis), dim in dims.items()}
        for at in map(names.index, binding.unused):
            for axis, own in enumerate(sizes[at]):
                dims |= {(at, axis): alike[axis, own]} if (axis, own) in alike else {}
        axes = [
            tuple(axis for axis in range(len(own)) if (at, axis) in dims)
            for at, own in enumerate(sizes)
        ]
        return Declaration(None, axes, dims, dict(_integers(binding, example)))


def with_readable_axes(ports: list[Port]) -> list[Port]:
    """The ports, with a name such as ``batch`` for each axis with one like ``s72``."""
    axes = [
        (dim.root, role(port.name, index, len(port.shape or ())))
        for port in ports
        for index, dim in enumerate(port.shape or ())
        if isinstance(dim, DeclaredDim) and dim.root
    ]
    taken, names = Counter({root for root, _ in axes}), dict[str, str]()
    for root, name in axes:
        if _GENERATED.fullmatch(root) and root not in names:
            taken[name] += 1
            names[root] = name if taken[name] == 1 else f"{name}{taken[name]}"

    def renamed(dim: int | DeclaredDim) -> int | DeclaredDim:
        if isinstance(dim, int) or dim.root is None:
            return dim
        root = _GENERATED.sub(lambda found: names.get(found[0], found[0]), dim.root)
        return replace(dim, root=root)

    return [replace(p, shape=p.shape and (*map(renamed, p.shape),)) for p in ports]


def _as_declared(dim: DeclaredDim) -> DeclaredDim:
    """An axis that is a formula, such as ``past + seq``, follows the others."""
    return dim if (dim.root or "").isidentifier() else replace(dim, root=None)


def _integers(binding: InputBinding, example: InputSet) -> Iterator[tuple[int, Any]]:
    """The ints that the file takes as inputs, by their position in ``leaves_of``."""
    for at, leaf in enumerate(leaves_of(example)):
        if type(leaf) is int:
            marked = binding.arguments(
                with_leaves_changed(example, {at}, lambda _: ...)
            )
            if any(marked[name] is ... for name in binding.names):
                yield at, Dim.AUTO
