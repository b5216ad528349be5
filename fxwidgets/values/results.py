"""The result of calling a model or a program, and comparisons of two results."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from fxwidgets.compat.pytrees import leaves
from fxwidgets.records.differences import Difference
from fxwidgets.values.comparing import (
    Named,
    Tolerance,
    compare,
    compare_named,
    compare_nested,
    incomparable,
    numbers_in,
)
from fxwidgets.values.inputs import InputSet, by_name, signature_of
from fxwidgets.values.nested import flatten

_EXACT = Tolerance(0, 0)


@dataclass(frozen=True)
class CallResult:
    """The output and side effects of one call.

    Attributes:
        arguments: As the call left them.
        buffers: The buffers that were saved after the call, by path.
        is_random: Whether it is known to have drawn random numbers.
    """

    output: Any
    arguments: InputSet
    buffers: Mapping[str, torch.Tensor] = field(default_factory=dict)
    is_random: bool = False


def named_inputs(module: nn.Module, input_set: InputSet) -> dict[str, torch.Tensor]:
    """Each tensor of an input set, under its name."""
    arguments = by_name(signature_of(module.forward), input_set)
    named = (item for k, v in arguments.items() for item in flatten(v).named(k))
    return {name: leaf for name, leaf in named if isinstance(leaf, torch.Tensor)}


def output_differences(
    expected: Any, actual: Any, tolerance: Tolerance, input_set: int
) -> list[Difference]:
    """A difference for each number and tensor. A program may return them flat."""
    wanted, got = named_outputs(expected), named_outputs(actual)
    return compare_named("output", wanted, got, tolerance, input_set, is_exported=True)


def call_differences(
    expected: CallResult, actual: CallResult, tolerance: Tolerance, input_set: int
) -> Iterator[Difference]:
    """The differences in outputs, arguments and buffers of two versions of a graph."""
    others = parts_of(actual)
    for name, part in parts_of(expected).items():
        if name in others:
            yield from compare_nested(name, part, others[name], tolerance, input_set)


def parts_of(result: CallResult) -> dict[str, Any]:
    """A call's output, arguments and buffers, under the names of their differences."""
    args, kwargs = result.arguments
    buffers = {written_name(path): buffer for path, buffer in result.buffers.items()}
    return {"output": result.output, "args": args, "kwargs": kwargs, **buffers}


def written_inputs(
    named: Callable[[InputSet], dict[str, torch.Tensor]],
    given: InputSet,
    eager: CallResult,
) -> dict[str, torch.Tensor]:
    """The input tensors that eager code changed or added, and did not also return."""
    before = named(given)
    returned = {id(value) for _, value in numbers_in(eager.output)}
    return {
        name: tensor
        for name, tensor in named(eager.arguments).items()
        if id(tensor) not in returned
        and (name not in before or not compare("", before[name], tensor, _EXACT).close)
    }


def write_differences(
    expected: dict[str, torch.Tensor],
    actual: dict[str, torch.Tensor],
    tolerance: Tolerance,
    input_set: int,
) -> list[Difference]:
    """A difference for each input that the call should have written to."""
    return [
        compare(written_name(name), tensor, actual[name], tolerance, input_set)
        if name in actual
        else incomparable(written_name(name), "never written", input_set)
        for name, tensor in expected.items()
    ]


def written_name(name: str) -> str:
    return f"{name} (after the call)"


def named_outputs(value: Any) -> Named:
    """The numbers in ``value`` in the order of a program's outputs, with names."""
    names = {id(leaf): name for name, leaf in reversed(numbers_in(value))}
    numbers = [number for leaf in leaves(value) for _, number in numbers_in(leaf)]
    labels = (names.get(id(n), f"[{i}]") for i, n in enumerate(numbers))
    return [
        (f"output{label}" if label[:1] in "[" else label, number)
        for label, number in zip(labels, numbers, strict=True)
    ]
