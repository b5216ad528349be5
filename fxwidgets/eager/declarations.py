"""What the user's own specification of shapes declares, whichever form it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn
from torch.export import AdditionalInputs, Dim, ExportedProgram, ShapesCollection

from fxwidgets.compat import dynamic_shapes
from fxwidgets.compat.pytrees import leaves, with_leaves
from fxwidgets.eager.shape_specs import Axes, bound_arguments, tensors_of
from fxwidgets.values.inputs import InputSet, grouped, signature_of, with_signature
from fxwidgets.values.results import named_inputs


@dataclass(frozen=True)
class Declaration:
    """A specification as it applies to one group of input sets.

    Attributes:
        spec: As nested containers, with any names as the user gave them.
        dims: A ``Dim``, hint or name by tensor position and axis, if that is dynamic.
        integers: The hint of each dynamic int, by its position in ``leaves_of``.
        notes: Where the exporter does not read it as one would expect.
        verify: A check that torch would make of the program.
    """

    spec: Any
    axes: Axes
    dims: Mapping[tuple[int, int], Any]
    integers: Mapping[int, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    verify: Callable[[ExportedProgram], None] | None = None


class Specification(ABC):
    """A form that becomes a ``dynamic_shapes`` only once the inputs are known."""

    option = "dynamic_shapes"
    overrides_dynamic_shapes = True

    @abstractmethod
    def declare(
        self, module: nn.Module, input_sets: Mapping[int, InputSet]
    ) -> Declaration:
        """What it declares for one group. It raises if it does not fit."""


class CollectedShapes(Specification):
    """A ``ShapesCollection`` by tensor name, since copies and pickles lose ``id``s."""

    def __init__(
        self, collection: ShapesCollection, module: nn.Module, sets: Sequence[InputSet]
    ) -> None:
        entries = dynamic_shapes.collection_entries(collection)
        self._by_set: dict[int, dict[str, Any]] = {}
        unseen = {*entries}
        for index, input_set in enumerate(sets):
            for name, tensor in named_inputs(module, input_set).items():
                if id(tensor) in entries:
                    self._by_set.setdefault(index, {})[name] = entries[id(tensor)]
                    unseen.discard(id(tensor))
        if unseen:
            raise ValueError(
                "The ShapesCollection has a tensor that is in no input set. It knows "
                "tensors by identity, so give it those of `inputs`, not copies."
            )

    def __repr__(self) -> str:
        return f"ShapesCollection({self._by_set})"

    def declare(
        self, module: nn.Module, input_sets: Mapping[int, InputSet]
    ) -> Declaration:
        example = next(iter(input_sets.values())).copy()
        by_name: dict[str, Any] = {}
        for index in input_sets:
            for name, entry in self._by_set.get(index, {}).items():
                if by_name.setdefault(name, entry) != entry:
                    raise ValueError(f"It gives `{name}` two different shapes.")
        if self._by_set and not by_name:
            raise ValueError("The ShapesCollection has none of its tensors.")
        return declare_by_name(module, example, by_name)


def declare(
    module: nn.Module, input_sets: Mapping[int, InputSet], given: Any
) -> Declaration:
    """What ``given`` declares for one group.

    Raises:
        Exception: If it does not fit; mostly torch's own error.
    """
    if isinstance(given, Specification):
        return given.declare(module, input_sets)
    example = next(iter(input_sets.values()))
    if isinstance(given, AdditionalInputs):
        spec = given.dynamic_shapes(_binder(module), *example)
        return replace(read_spec(module, example, spec), verify=given.verify)
    return read_spec(module, example, given)


def declare_by_name(
    module: nn.Module, example: InputSet, entries: Mapping[str, Any]
) -> Declaration:
    """The declaration with these entries for the tensors of ``named_inputs``."""
    example = example.copy()
    tensors = named_inputs(module, example)
    if unknown := entries.keys() - tensors.keys():
        raise ValueError(f"There is no input tensor `{min(unknown)}`.")
    by_id = {id(tensors[name]): entry for name, entry in entries.items()}
    spec = dynamic_shapes.spec_of_entries(bound_arguments(module, example), by_id)
    return read_spec(module, example, spec)


def read_spec(module: nn.Module, example: InputSet, spec: Any) -> Declaration:
    """What a specification of nested containers declares."""
    example = example.copy()  # A tensor that is passed twice has two entries.
    tensors = tensors_of(example)
    wrapped = InputSet(*dynamic_shapes.with_ints_wrapped(example[:]))
    entries = dynamic_shapes.entries_by_leaf(bound_arguments(module, wrapped), spec)
    dims = [_dims_of(tensor, entries.get(id(tensor))) for tensor in tensors]
    integers = {
        position: entries[id(leaf)]
        for position, leaf in enumerate(leaves_of(wrapped))
        if not isinstance(leaf, torch.Tensor) and _is_dynamic(entries.get(id(leaf)))
    }
    declared, axes, notes = {}, [], []
    for at, (tensor, own) in enumerate(zip(tensors, dims, strict=True)):
        axes.append((*sorted({axis % tensor.dim() for axis in own}),))
        for axis, dim in own.items():
            if axis < 0 and not isinstance(dim, Dim):
                notes.append(
                    "A negative axis has no effect unless it has a named `Dim`. Write "
                    f"{axis % tensor.dim()} for {axis}."
                )
            else:
                declared[at, axis % tensor.dim()] = dim
    return Declaration(spec, axes, declared, integers, notes)


def option_name(given: Any) -> str:
    """The option through which the user gave this specification."""
    return given.option if isinstance(given, Specification) else "dynamic_shapes"


def declared_name(dim: Any) -> str | None:
    """The name in an entry of ``Declaration.dims``. A hint has none."""
    return dim if isinstance(dim, str) else getattr(dim, "__name__", None)


def leaves_of(input_set: InputSet) -> list[Any]:
    """Its pytree leaves, in an order that is the same for all the sets of a group."""
    return leaves(_ordered(input_set))


def with_leaves_changed(
    input_set: InputSet, positions: Any, change: Callable[[Any], Any]
) -> InputSet:
    """The input set with ``change`` applied at these ``positions`` of ``leaves_of``."""
    if not positions:
        return input_set
    parts = enumerate(leaves_of(input_set))
    changed = (change(leaf) if at in positions else leaf for at, leaf in parts)
    args, kwargs = with_leaves(_ordered(input_set), changed)
    return InputSet(args, {name: kwargs[name] for name in input_set.kwargs})


def groups_under(
    given: Any, module: nn.Module, input_sets: Sequence[InputSet]
) -> list[list[int]]:
    """The groups, where sets that differ only in dynamic ints share a program."""
    groups = grouped(input_sets)
    if len(groups) == 1 or given is None or isinstance(given, str):
        return groups
    masked = [*input_sets]
    for alike in grouped([*map(_without_ints, input_sets)]):
        with suppress(Exception):  # The export's plan says why it does not fit.
            ints = declare(module, {i: input_sets[i] for i in alike}, given).integers
            for index in alike:
                masked[index] = with_leaves_changed(masked[index], ints, lambda _: 0)
    return grouped(masked)


def _without_ints(input_set: InputSet) -> InputSet:
    ints = {at for at, leaf in enumerate(leaves_of(input_set)) if type(leaf) is int}
    return with_leaves_changed(input_set, ints, lambda _: 0)


def _ordered(input_set: InputSet) -> tuple[Any, ...]:
    return input_set.args, dict(sorted(input_set.kwargs.items()))


def _dims_of(tensor: torch.Tensor, entry: Any) -> dict[int, Any]:
    pairs = entry.items() if isinstance(entry, dict) else enumerate(entry or ())
    dims = {axis: dim for axis, dim in pairs if _is_dynamic(dim)}
    for axis in dims:
        if not isinstance(axis, int) or not -tensor.dim() <= axis < tensor.dim():
            raise ValueError(f"A tensor of shape {[*tensor.shape]} has no axis {axis}.")
    return dims


def _is_dynamic(dim: Any) -> bool:
    is_static_hint = getattr(dim, "type", None) is Dim.STATIC.type
    return not isinstance(dim, int | None) and not is_static_hint


def _binder(module: nn.Module) -> Callable[..., Any]:
    """A function with the module's signature, which torch cannot read off a script."""
    return with_signature(lambda: None, signature_of(module.forward))
