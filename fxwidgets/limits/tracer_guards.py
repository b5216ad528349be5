"""The guards behind TorchScript's warnings, which name a line but no condition."""

import math
import time
from contextlib import suppress
from itertools import count
from typing import Any

import torch

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.compat.symbols import SymbolicTensors
from fxwidgets.eager.observing import Forward, observed
from fxwidgets.limits.causes import Causes, only_raises
from fxwidgets.limits.resizing import with_tensors
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import size_in_bytes

_SHORT_RUN_SECONDS = 0.5


class _Finished(BaseException):
    """Every line of interest has run. The model's own ``except`` must not catch it."""


def recover_guards(context: RunContext, result: ExportResult, causes: Causes) -> None:
    """Run the model on symbolic sizes, so that the export's observer gets guards.

    Later layers repeat the first, so a long run stops once each line that has a warning
    has run.
    """
    request, observer, runner = result.request, result.observer, context.runner
    first_places = {w.place.location: w.place for w in reversed(observer.warnings)}
    frozen = {cause.key for cause in causes.frozen_values}
    lines = [
        (place.call or "", (at.file, at.line))
        for at, place in first_places.items()
        if at and at not in frozen and not only_raises(at)
    ]
    if not lines or observer.guards:
        return
    last = max(causes.example.reached.get(line, math.inf) for line in lines)
    calls, deadline = count(), time.perf_counter() + _SHORT_RUN_SECONDS

    def around(path: str, forward: Forward, arguments: InputSet) -> Any:
        if next(calls) > last and time.perf_counter() > deadline:
            raise _Finished
        return forward(*arguments.args, **arguments.kwargs)

    # Getting past a line that reads a value takes real tensors, which are copies.
    fits = size_in_bytes([*runner.model.parameters()]) <= context.options.memory_budget
    tensors = SymbolicTensors(keeps_values=fits and bool(causes.example.reads))

    def symbolic(at: int, _: str, tensor: torch.Tensor) -> torch.Tensor:
        return tensors.like(tensor, request.axes[at])

    # If a line raises on fake tensors, the guards before it are kept.
    with suppress(Exception, _Finished), context.patched(), runner.fresh():
        example = with_tensors(request.module, request.sample, symbolic)
        with (
            observed(runner.paths, around),
            observer.observing(calls=True),
            context.target.capture.flags(),
            torch.no_grad(),
            tensors.mode,
        ):
            request.module(*example.args, **example.kwargs)
