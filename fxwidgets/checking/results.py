"""What a call gives, be it the model's or a program's, and how two of those differ."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from fxwidgets.compat.pytrees import leaves
from fxwidgets.records.differences import Difference
from fxwidgets.values.comparing import Tolerance, compare, numbers_in
from fxwidgets.values.inputs import InputSet, by_name, signature_of
from fxwidgets.values.nested import take_apart

_EXACT = Tolerance(0, 0)


@dataclass(frozen=True)
class Result:
    """The output of a call, and its arguments as it left them."""

    output: Any
    arguments: InputSet


def named_inputs(module: nn.Module, input_set: InputSet) -> dict[str, torch.Tensor]:
    """Each tensor of an input set, under its name."""
    arguments = by_name(signature_of(module.forward), input_set)
    named = (
        item
        for name, value in arguments.items()
        for item in take_apart(value).named(name)
    )
    return {name: leaf for name, leaf in named if isinstance(leaf, torch.Tensor)}


def output_differences(
    expected: Any, actual: Any, tolerance: Tolerance, input_set: int
) -> list[Difference]:
    """A difference for each number and tensor. A program may return them flat."""
    wanted, got = _flat(expected), _flat(actual)
    # A size that was a plain integer in eager mode can be one more output.
    if len(wanted) != len(got) and dict(wanted).keys() <= (named := dict(got)).keys():
        got = [(name, named[name]) for name, _ in wanted]
    if len(wanted) != len(got):  # ONNX has no outputs for some constants.
        wanted = [item for item in wanted if isinstance(item[1], torch.Tensor)]
    if len(wanted) != len(got):
        problem = f"{len(got)} values, where {len(wanted)} were expected"
        return [_lost("output", problem, input_set)]
    return [
        compare(name, a, b, tolerance, input_set)
        for (name, a), (_, b) in zip(wanted, got, strict=True)
    ]


def written_inputs(
    named: Callable[[InputSet], dict[str, torch.Tensor]], given: InputSet, eager: Result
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
        else _lost(written_name(name), "never written", input_set)
        for name, tensor in expected.items()
    ]


def written_name(name: str) -> str:
    return f"{name} (after the call)"


def _lost(name: str, problem: str, input_set: int) -> Difference:
    return Difference(
        name, False, math.inf, math.inf, problem=problem, input_set=input_set
    )


def _flat(value: Any) -> list[tuple[str, Any]]:
    """The numbers in ``value`` in the order of a program's outputs, with names."""
    names = {id(leaf): name for name, leaf in reversed(numbers_in(value))}
    numbers = [number for leaf in leaves(value) for _, number in numbers_in(leaf)]
    labels = (names.get(id(n), f"[{i}]") for i, n in enumerate(numbers))
    return [
        (f"output{label}" if label[:1] in "[" else label, number)
        for label, number in zip(labels, numbers, strict=True)
    ]
