"""The guards behind TorchScript's warnings, which name a line but no condition."""

from collections.abc import Collection, Hashable
from contextlib import suppress
from typing import Any

import torch

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult
from fxwidgets.compat.symbols import SymbolicTensors
from fxwidgets.eager.observing import Forward, observed
from fxwidgets.limits.causes import only_raises
from fxwidgets.limits.resizing import changed
from fxwidgets.values.inputs import InputSet


class _Finished(BaseException):
    """Every line of interest has run. The model's own ``except`` must not catch it."""


def recover_guards(
    context: RunContext, result: ExportResult, skipped: Collection[Hashable]
) -> None:
    """Run the model on symbolic sizes, so that the export's observer gets guards.

    Later layers repeat the first, so it stops once each line with a warning has run.
    """
    request, observer, runner = result.request, result.observer, context.runner
    first_places = {w.place.location: w.place for w in reversed(observer.warnings)}
    pending = {
        place.call
        for location, place in first_places.items()
        if location not in skipped and not only_raises(location)
    }
    if not pending or observer.guards:
        return

    def around(path: str, forward: Forward, arguments: InputSet) -> Any:
        output = forward(*arguments.args, **arguments.kwargs)
        pending.discard(path)
        if not pending:
            raise _Finished
        return output

    tensors = SymbolicTensors()

    def symbolic(at: int, _: str, tensor: torch.Tensor) -> torch.Tensor:
        return tensors.like(tensor, request.axes[at])

    # A line that needs a tensor's values raises, and the guards before it are kept.
    with suppress(Exception, _Finished), context.patched(), runner.fresh():
        example = changed(request.module, request.sample, symbolic)
        with (
            observed(runner.paths, around),
            observer.observing(calls=True),
            context.target.capture.flags(),
            torch.no_grad(),
            tensors.mode,
        ):
            request.module(*example.args, **example.kwargs)
