"""Stand-ins: fake results for calls that a non-strict export could not trace.

A stand-in has the structure of the call's eager result. Each size that differs between
input sets is written in terms of the symbolic sizes that the export has seen.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule

from fxwidgets.compat.capture import node_of
from fxwidgets.compat.symbols import is_backed
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.eager.addresses import Address, by_address
from fxwidgets.eager.calls import ObservedCall, named_tensors
from fxwidgets.eager.dimensions import Sizes, formulas, sizes_of
from fxwidgets.eager.outlines import TensorOutline
from fxwidgets.eager.symbolic import SymbolicLog
from fxwidgets.values.nested import ATOMS, rebuild

Tensors = list[torch.Tensor]


class NoStandInError(Exception):
    """The eager run does not show what a call would return in an export."""


class StandIn(NamedTuple):
    """A call that was replaced.

    Attributes:
        operands: The call and the name of each tensor that its node reads. They are its
            own arguments, and the results of the calls that it made before it failed.
        may_be_constant: Whether it returns a tensor of one element.
    """

    address: Address
    operands: tuple[tuple[Address, str], ...]
    may_be_constant: bool

    @property
    def path(self) -> str:
        return self.address[-1][0]


class StandIns:
    """Makes the stand-ins of one export, each as a node of its graph.

    Attributes:
        made: In order. A node holds its position in this list.
    """

    def __init__(
        self,
        calls: Sequence[ObservedCall],
        input_sets: Collection[int],
        log: SymbolicLog,
    ) -> None:
        self.made: list[StandIn] = []
        self._all_calls, self._input_sets, self._log = calls, input_sets, log

    def maker(
        self,
        address: Address,
        arguments: Mapping[str, Any],
        callees: Mapping[Address, Any],
    ) -> Callable[[], Any]:
        """A function that adds the call's stand-in to the trace, and returns it.

        Args:
            callees: The results of the calls that it has made itself.

        Raises:
            NoStandInError: If its result is not known. The trace is then untouched.
        """
        calls = self._calls.get(self._in_model(address), [])
        results = [call.result for call in calls if call.result is not None]
        if len(results) < len(self._input_sets):
            raise NoStandInError
        if any(result.layout != results[0].layout for result in results):
            raise NoStandInError
        given = tensor_arguments(address[-1][0], arguments)
        columns = [*zip(*(result.leaves for result in results), strict=True)]
        own = [*_symbolic_sizes(given, calls)]
        leaves = [self._leaf(column, own) for column in columns]
        tensors = {a: tensor_results(a[-1][0], r) for a, r in callees.items()}
        traced = {
            (owner, name): tensor
            for owner, named in {address: given, **tensors}.items()
            for name, tensor in named.items()
            if node_of(tensor) is not None
        }
        shapes = (x.shape for x in results[0].leaves if isinstance(x, TensorOutline))
        has_scalar = any(math.prod(shape) == 1 for shape in shapes)

        def make() -> Any:
            empties = [_empty(x) for x in leaves if isinstance(x, TensorOutline)]
            made = iter(_operator()([*traced.values()], empties, len(self.made)) or ())
            self.made.append(StandIn(address, (*traced,), has_scalar))
            filled = (next(made) if isinstance(x, TensorOutline) else x for x in leaves)
            return rebuild(results[0].layout, filled)

        return make

    def _in_model(self, address: Address) -> Address:
        """The full address of a call below one that a harness makes directly."""
        (path, nth), *rest = address
        own = [each for each in self._calls if each[-1][0] == path] if path else []
        return (*own[nth], *rest) if nth < len(own) else address

    @cached_property
    def _calls(self) -> dict[Address, list[ObservedCall]]:
        return by_address(c for c in self._all_calls if c.input_set in self._input_sets)

    @cached_property
    def _nth_calls(self) -> dict[tuple[str, int], list[ObservedCall]]:
        found: dict[tuple[str, int], list[ObservedCall]] = {}
        for call in self._all_calls:
            if call.input_set in self._input_sets:
                found.setdefault((call.path, call.nth), []).append(call)
        return found

    def _leaf(self, column: Sequence[Any], own: Sequence["_Size"]) -> Any:
        """A leaf of the result, from its value on each input set."""
        first = column[0]
        if any(type(each) is not type(first) for each in column):
            raise NoStandInError
        if type(first) is int:
            return self._size((*column,), None, own)
        if not isinstance(first, TensorOutline):
            if type(first) in ATOMS and len({*column}) > 1:
                raise NoStandInError
            return first
        if len({(len(each.shape), each.dtype) for each in column}) > 1:
            raise NoStandInError
        by_axis = zip(*(each.shape for each in column), strict=True)
        shape = [self._size(sizes, axis, own) for axis, sizes in enumerate(by_axis)]
        # An axis of size 1 has an arbitrary stride, so the largest tensor is read.
        largest = max(column, key=lambda each: sorted(each.shape))
        return largest._replace(shape=(*shape,))

    def _size(self, sizes: Sizes, axis: int | None, own: Sequence["_Size"]) -> Any:
        """An int or ``SymInt`` that takes these values on the input sets."""
        alike = [each for each in own if each.sizes == sizes]
        if same_axis := [each for each in alike if each.axis == axis]:
            return same_axis[0].symbolic
        if len({*sizes}) == 1:
            return sizes[0]
        if alike:
            return alike[0].symbolic
        if seen := next((s for s in self._seen() if s.sizes == sizes), None):
            return seen.symbolic
        terms = {s.sizes: s.symbolic for s in own if len({*s.sizes}) > 1}
        named = {f"size{i}": known for i, known in enumerate(terms)}
        for formula in formulas(sizes, named, axis == 0):
            return eval(formula, {name: terms[named[name]] for name in named})
        raise NoStandInError

    def _seen(self) -> Iterator["_Size"]:
        """The symbolic sizes of all that the export has traced, the latest first."""
        for (path, nth, side, name), shape in reversed(self._log.shapes.items()):
            calls = self._nth_calls.get((path, nth), [])
            sides = [c.inputs if side == "in" else c.outputs or {} for c in calls]
            yield from _paired(shape, sizes_of([each.get(name) for each in sides]))


class _Size(NamedTuple):
    """An axis of a tensor: its size in the export, and on each input set."""

    axis: int
    symbolic: torch.SymInt
    sizes: Sizes


def _empty(outline: TensorOutline) -> torch.Tensor:
    shape, strides, dtype, device = outline
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    return torch.empty_permuted(shape, order, dtype=dtype, device=device)


def _symbolic_sizes(
    tensors: Mapping[str, torch.Tensor], calls: Sequence[ObservedCall]
) -> Iterator[_Size]:
    for name, tensor in tensors.items():
        if not tensor.is_nested:
            recorded = sizes_of([call.inputs.get(name) for call in calls])
            yield from _paired(tensor.shape, recorded)


def _paired(shape: Sequence[Any], recorded: Sequence[Sizes]) -> Iterator[_Size]:
    # A data-dependent size that fits by chance would make healthy modules fail.
    if len(shape) == len(recorded):
        for axis, (size, sizes) in enumerate(zip(shape, recorded, strict=True)):
            if is_backed(size):
                yield _Size(axis, size, sizes)


def tensor_arguments(
    path: str, arguments: Mapping[str, Any]
) -> dict[str, torch.Tensor]:
    """The tensors in a call's named arguments, under the names of the eager trace."""
    with functions_unobserved():
        return {
            label: tensor
            for name, value in arguments.items()
            for label, tensor in named_tensors(path, name, value)
            if isinstance(tensor, torch.Tensor)
        }


def tensor_results(path: str, result: Any) -> dict[str, torch.Tensor]:
    """The tensors in a call's result, by name."""
    return tensor_arguments(path, {"": result})


def bind_stand_ins(
    module: GraphModule, call: Callable[[Tensors, Tensors, int], Tensors]
) -> None:
    """Make each stand-in's node run ``call(operands, empty results, position)``."""
    target = getattr(torch.ops.fxwidgets, _NAME).default
    for part in module.modules():
        if isinstance(part, GraphModule):
            for node in [n for n in part.graph.nodes if n.target is target]:
                node.target = call
            part.recompile()


_NAME = "stand_in"


@cache
def _operator() -> Callable[[Tensors, Tensors, int], Tensors]:
    """An opaque operator that reads its operands, so the code before it is kept."""

    def stand_in(operands: Tensors, results: Tensors, position: int) -> Tensors:
        return [torch.empty_like(each) for each in results]

    operator = torch.library.custom_op(f"fxwidgets::{_NAME}", stand_in, mutates_args=())
    operator.register_fake(stand_in)
    return operator
