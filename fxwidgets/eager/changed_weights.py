"""Weights that an exporter or a patch has changed, and that its program must keep.

A program shares its weights with the model. Restoring the model would restore the
program too, and hide what the exporter did.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from fxwidgets.compat.modules import named_weights
from fxwidgets.compat.tensors import dense_parts, storage_key
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.eager.state import Changes, ModelState
from fxwidgets.values.nested import copied_together


class ChangedWeights:
    """How the model differs now from what the user gave, other than by its own calls.

    Attributes:
        names: The tensors that were written to, rebound, added or removed.
    """

    def __init__(self, runner: ModelRunner) -> None:
        self._model = runner.model
        self._changes = runner.foreign(runner.original.changes())
        old, new = runner.weights, named_weights(runner.model)
        replaced = {name for name in old | new if old.get(name) is not new.get(name)}
        replaced -= runner.own_weights
        # A patch may load the old values into the tensors that it has put in place.
        self._replacements = {id(new[name]) for name in replaced & new.keys()}
        self.names = [
            name
            for name, tensor in (old | new).items()
            if name in replaced or self._is_changed(tensor)
        ]

    def copy_into(self, program: ExportedProgram) -> None:
        """Give ``program`` a copy of each tensor that restoring the model changes."""
        copies: dict[int, torch.Tensor] = {}  # Tied weights stay tied.
        for table in (program.state_dict, program.constants):
            for name, tensor in table.items():
                if isinstance(tensor, torch.Tensor) and self._is_changed(tensor):
                    table[name] = copies.setdefault(id(tensor), _copy(tensor))

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For a program whose weights cannot be reached, and so cannot be copied."""
        return WithChangedWeights(function, self._model, self._changes)

    def _is_changed(self, tensor: torch.Tensor) -> bool:
        places = id(tensor), *map(storage_key, dense_parts(tensor))
        is_replacement = id(tensor) in self._replacements
        return is_replacement or any(place in self._changes for place in places)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    copy = tensor.detach().clone()
    is_parameter = isinstance(tensor, nn.Parameter)
    return nn.Parameter(copy, tensor.requires_grad) if is_parameter else copy


class WithChangedWeights:
    """A program that changes the model for the length of each call, as its export did.

    It has the attributes of the program, which is ``__wrapped__``. Its methods, such as
    ``save``, run with the changed weights too.
    """

    def __init__(self, program: Any, model: nn.Module, changes: Changes) -> None:
        self.__wrapped__, self._model, self._changes = program, model, changes

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self.__wrapped__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        value = getattr(object.__getattribute__(self, "__wrapped__"), name)
        is_method = callable(value) and not name.startswith("__")
        return partial(self._run, value) if is_method else value

    def _run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        state = ModelState(self._model)
        with state.protecting():
            for redo in self._changes.values():
                redo()
            result = function(*args, **kwargs)
            self._changes = state.changes()
            return copied_together(result)  # It may hold a view of a weight.
