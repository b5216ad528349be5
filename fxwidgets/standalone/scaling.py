"""Running a pipeline at several sizes, to find the passes that will not scale."""

import time
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

from torch import nn

from fxwidgets.checking.context import run_context
from fxwidgets.checking.export import export
from fxwidgets.checking.options import Options
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Target
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.eager import interrupts
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.passes.runner import check_passes
from fxwidgets.passes.scaling import pass_scalings
from fxwidgets.records.collector import collector_paused
from fxwidgets.records.passes import PassLog
from fxwidgets.records.scaling import ScalingProfile
from fxwidgets.targets import registry
from fxwidgets.values.inputs import InputSet, read_inputs
from fxwidgets.values.randomness import seeded


def profile_scaling(
    build: Callable[[int], tuple[nn.Module, Any]],
    sizes: Iterable[int],
    *,
    exporter: str | Callable[..., Any] = "fx",
    exporter_kwargs: Mapping[str, Any] | None = None,
    passes: Iterable[Any] = (),
    decompose: bool = True,
    repeats: int = 3,
) -> ScalingProfile:
    """Time each pass at several sizes, and flag those that scale worse than linearly.

    Each is CPU time without garbage collection, and the minimum over ``repeats``.
    If an export or a pass fails, its exception is raised, since there is no time to
    give; ``explore`` says why it failed.

    Args:
        build: Gives ``(model, inputs)`` for a size, such as a number of layers. The
            model is exported from its first input set, with static shapes.
        sizes: At least two. The largest should give four times the nodes or more.
        exporter, exporter_kwargs, passes, decompose: As for ``explore``.

    >>> import torch
    >>> def chain(length):
    ...     return nn.Sequential(*(nn.ReLU() for _ in range(length))), torch.ones(2)
    >>> profile = profile_scaling(chain, [8, 32], decompose=False, repeats=1)
    >>> profile["placeholder_naming_pass"].nodes
    (10, 34)
    """
    ordered = _checked_sizes(sizes)
    if not isinstance(repeats, int) or repeats < 1:
        raise ValueError(f"repeats must be 1 or more, not {repeats!r}.")
    target = registry.target_for(exporter, dict(exporter_kwargs or {}))
    options = Options(passes=check_passes(passes), decompose=decompose, check=False)

    def log(size: int) -> PassLog:
        model, inputs = _built(build, size)
        try:
            return _record(model, inputs, target, options)
        except Exception as error:
            error.add_note(f"profile_scaling was exporting the model of size {size}.")
            raise

    with interrupts.guarded(), seeded(), DiagnosticLog().capturing():
        log(ordered[0])  # The first run pays for imports and caches.
        # Sizes are interleaved, so that a busy machine slows them all alike.
        rounds = [[*map(log, ordered)] for _ in range(repeats)]
    return ScalingProfile(ordered, pass_scalings([*zip(*rounds, strict=True)]))


def _checked_sizes(sizes: Iterable[int]) -> tuple[int, ...]:
    given = [*sizes] if isinstance(sizes, Iterable) else [sizes]
    if not all(isinstance(size, Integral) for size in given) or len({*given}) < 2:
        raise ValueError(
            f"sizes must be two or more different whole numbers, such as [2, 4, 8], "
            f"not {given!r}."
        )
    return tuple(sorted({*map(int, given)}))


def _built(build: Callable[[int], Any], size: int) -> tuple[nn.Module, InputSet]:
    match built := build(size):
        case (nn.Module() as model, inputs):
            return model, read_inputs(inputs, model.forward)[0]
    raise TypeError(
        f"build({size}) must return (model, inputs), with an nn.Module first, not a "
        f"{type(built).__name__}."
    )


def _record(
    model: nn.Module, inputs: InputSet, target: Target, options: Options
) -> PassLog:
    runner, capture = ModelRunner(model, [inputs]), registry.graph_target(target)
    context = run_context(runner, target, capture, options, DiagnosticLog())
    recorder = context.recorder(clock=time.thread_time)
    with collector_paused(), recorder.recording():
        request = ExportRequest.static(model, runner.input_sets[0])
        result = export(context, request, recorder)
        for found in result.pass_culprits:
            raise found.exception or RuntimeError(str(found))
        if result.program is None:
            raise result.error or RuntimeError(result.failure)
        if options.decompose and target.decomposes:
            result.program.raw.run_decompositions()
    return recorder.log
