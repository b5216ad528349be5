"""Runs of the model alone on a probe's inputs: for memory, indices, ties and shapes."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from fxwidgets.checking.context import RunContext
from fxwidgets.compat.dispatch import OperatorMeter
from fxwidgets.compat.symbols import SymbolicTensors
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.limits.resizing import with_tensors
from fxwidgets.values.inputs import InputSet


def largest_activation(runner: ModelRunner, input_set: InputSet) -> int:
    """The bytes of the largest tensor that the model computes on this input set.

    Raises:
        IndexError: Before an operator is given an index that is out of range. On CUDA
            that would be a device-side assertion, after which the GPU is unusable.
        Exception: Whatever the model raises.
    """
    return _metered(runner, input_set, _check_indices).largest


def has_ties(runner: ModelRunner, input_set: InputSet) -> bool:
    """Whether ``topk`` or ``sort`` meets equal elements, whose order is free."""
    found = []

    def check(operator: str, arguments: dict[str, Any]) -> None:
        if operator in ("aten::topk", "aten::sort") and arguments["self"].dim():
            axis, descending = arguments.get("dim", -1), arguments.get("largest", True)
            ordered = arguments["self"].sort(axis, descending).values.movedim(axis, 0)
            kept = ordered[: arguments.get("k", len(ordered)) + 1]
            found.append(bool((kept[1:] == kept[:-1]).any()))

    _metered(runner, input_set, check)
    return any(found)


def runs_on_fake_tensors(context: RunContext, input_set: InputSet) -> bool:
    """Whether the model takes these sizes, found with no arithmetic and no memory."""
    runner, tensors = context.runner, SymbolicTensors(keeps_values=False)
    try:
        with runner.fresh(), context.target.capture.flags(), torch.no_grad():
            fake = with_tensors(
                runner.model, input_set, lambda _, __, t: tensors.like(t, ())
            )
            with tensors.mode:
                runner.model(*fake.args, **fake.kwargs)
    except Exception:
        return False
    return True


def _metered(
    runner: ModelRunner,
    input_set: InputSet,
    check: Callable[[str, dict[str, Any]], None],
) -> OperatorMeter:
    meter = OperatorMeter(check)

    def run(*args: Any, **kwargs: Any) -> None:
        with meter:
            runner.model(*args, **kwargs)

    with runner.fresh():
        runner.call(run, input_set.copy())
    return meter


def _check_indices(operator: str, arguments: dict[str, Any]) -> None:
    for index, size in _indices(operator, arguments):
        if index.numel() and not -size <= index.min() <= index.max() < size:
            raise IndexError(f"{operator} has an index outside a size of {size}.")


def _indices(
    operator: str, arguments: dict[str, Any]
) -> Iterator[tuple[torch.Tensor, int]]:
    """Each tensor of indices that an operator takes, and the size that it indexes."""
    source, index = arguments.get("self"), arguments.get("index")
    if operator.startswith(("aten::embedding", "aten::_embedding_bag")):
        if "weight" in arguments and "indices" in arguments:
            yield arguments["indices"], len(arguments["weight"])
    elif not (operator.startswith("aten::") and isinstance(source, torch.Tensor)):
        return
    elif isinstance(index, torch.Tensor):
        is_flat = "dim" not in arguments or not source.dim()
        yield index, source.numel() if is_flat else source.shape[arguments["dim"]]
    elif operator.startswith("aten::index") and "indices" in arguments:
        axis = 0
        for each in arguments["indices"]:
            is_mask = each is not None and each.dtype in (torch.bool, torch.uint8)
            if each is not None and not is_mask:
                yield each, source.shape[axis]
            axis += each.dim() if is_mask else 1
