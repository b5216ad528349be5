"""Names for a file's flat inputs and outputs, from the pytrees that it keeps."""

from collections.abc import Sequence
from typing import Any

import torch

from fxwidgets.values.nested import flatten
from fxwidgets.values.results import named_outputs


def input_names(spec: Any, count: int) -> list[str]:
    """A keyword argument has its name. A positional one has only its position.

    Args:
        spec: The ``TreeSpec`` of ``(args, kwargs)``, if its classes are known here.
    """
    if spec is None or spec.num_leaves != count:
        return [f"input {position}" for position in range(count)]
    marks = [torch.empty(0) for _ in range(count)]
    args, kwargs = spec.unflatten(marks)
    parts = (
        item
        for k, v in {"args": args, **kwargs}.items()
        for item in flatten(v).named(k)
    )
    names = {id(mark): name for name, mark in parts}
    return [names.get(id(mark), f"input {at}") for at, mark in enumerate(marks)]


def output_names(spec: Any, kept: Sequence[bool] | None = None) -> list[str]:
    """As the model's results are named, for all the leaves or the ``kept`` ones."""
    if spec is None:
        return []
    marks = [
        torch.empty(0) if keep else None for keep in kept or [True] * spec.num_leaves
    ]
    return [name for name, _ in named_outputs(spec.unflatten(marks))]
