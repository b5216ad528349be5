"""Which of a call's arguments are an ONNX model's inputs, and under what names."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import nn

from fxwidgets.compat.pytrees import leaves
from fxwidgets.eager.declarations import leaves_of, with_leaves_changed
from fxwidgets.values.inputs import InputSet, in_signature_order, signature_of
from fxwidgets.values.results import named_inputs


class OnnxInputs:
    """The inputs that an exporter makes of an example.

    Args:
        given: The user's ``input_names``.
        numbers: The positions in ``leaves_of`` of the numbers that are inputs too.
        by_signature: Whether keywords go in the order of the parameters, and not in
            that of the example.

    Attributes:
        names: For each input, its name in the model: those given, then our own.
        own_names: For each input, its name in ``named_inputs``.
    """

    def __init__(
        self,
        module: nn.Module,
        example: InputSet,
        given: Sequence[str] | None = None,
        *,
        numbers: Collection[int] = (),
        by_signature: bool = False,
    ) -> None:
        self._module = module
        example = with_defaults(module, example)
        if by_signature:
            example = in_signature_order(signature_of(module.forward), example)
        self.numbers, self.keywords = numbers, [*example.kwargs]
        example = self.arranged(example.copy())
        names = {id(t): name for name, t in named_inputs(module, example).items()}
        tensors = filter(torch.is_tensor, leaves(example[:]))
        self.own_names = [names.get(id(t), f"input_{i}") for i, t in enumerate(tensors)]
        given = [*(given or ())][: len(self.own_names)]
        self.names = [*given, *self.own_names[len(given) :]]

    def arranged(self, input_set: InputSet) -> InputSet:
        """The same call with each input as a tensor, in the model's order."""
        input_set = with_defaults(self._module, input_set)
        args, kwargs = with_leaves_changed(input_set, self.numbers, _as_tensor)
        return InputSet(args, {name: kwargs[name] for name in self.keywords})


def traced_inputs(
    module: nn.Module,
    example: InputSet,
    given: Sequence[str] | None,
    integers: Collection[int] = (),
) -> OnnxInputs:
    """The inputs of TorchScript's exporter.

    Its tracer would make an input of every number. Here a number stays a constant
    unless it is dynamic, has one of the ``input_names``, or goes to a scripted model.
    """
    parts = leaves_of(with_defaults(module, example))
    numbers = {*integers}
    has_names = len(given or ()) > sum(map(torch.is_tensor, parts)) + len(numbers)
    if has_names or isinstance(module, torch.jit.ScriptModule):
        numbers = {i for i, part in enumerate(parts) if isinstance(part, int | float)}
    return OnnxInputs(module, example, given, numbers=numbers, by_signature=True)


def with_defaults(module: nn.Module, input_set: InputSet) -> InputSet:
    """The call with all of a scripted model's parameters, since each is an input."""
    if not isinstance(module, torch.jit.ScriptModule):
        return input_set
    bound = signature_of(module.forward).bind(*input_set.args, **input_set.kwargs)
    bound.apply_defaults()
    return InputSet(bound.args, {})


def _as_tensor(number: Any) -> torch.Tensor:
    return torch.tensor(number, dtype=torch.float64 if type(number) is float else None)
