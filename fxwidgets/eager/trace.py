"""Running a model eagerly to see what flows through each of its modules."""

from contextlib import nullcontext
from dataclasses import dataclass
from traceback import walk_tb
from typing import Any

from torch.utils.flop_counter import FlopCounterMode

from fxwidgets.compat.capture import without_fake_mode
from fxwidgets.diagnostics import summary
from fxwidgets.eager.calls import CallLog
from fxwidgets.eager.models import as_module
from fxwidgets.eager.observing import observed
from fxwidgets.eager.places import place_of_error
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.eager.tree import EagerTrace
from fxwidgets.records.modules import ModuleTree, Status, amended
from fxwidgets.values.inputs import grouped, read_inputs
from fxwidgets.values.nested import objects_in


@dataclass(frozen=True)
class EagerRun:
    """The result of running the model on every input set in order.

    Attributes:
        error: What the model raised, on input set ``failed_set``.
        is_stateful: Whether a call leaves the model, or Python's random state, changed.
        output_objects: One object of each class that the model's outputs hold.
    """

    trace: EagerTrace
    error: BaseException | None
    failed_set: int
    is_stateful: bool
    is_truncated: bool
    output_objects: list[Any]


def trace_modules(model: object, inputs: object, *, flops: bool = False) -> ModuleTree:
    """Describe every call of every submodule, and leave the model as it was.

    If the model raises, the tree has the shapes up to there and marks the module.

    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 2))
    >>> tree = trace_modules(model, [torch.ones(3, 4), torch.ones(5, 4)])
    >>> print(tree["0"].calls[0].outputs[0])
    f32[batch, 2]

    Args:
        inputs: One input set or a list of them, as for ``explore``.
        flops: Whether to count each call's floating-point operations.
    """
    module = as_module(model)
    with without_fake_mode():
        runner = ModelRunner(module, read_inputs(inputs, module.forward))
        run = run_eagerly(runner, flops=flops, for_export=False)
    tree = run.trace.tree()
    if run.error is None:
        return tree
    place = place_of_error(run.error, runner.paths)
    fault = {"status": Status.CULPRIT, "note": f"Raises {summary(run.error)}"}
    return amended(tree, {place.modules[0] if place else "": fault})


def run_eagerly(runner: ModelRunner, *, flops: bool, for_export: bool) -> EagerRun:
    """Run every input set; ``for_export`` adds what only an export needs."""
    run = _run(runner, flops, for_export)
    if run.error is not None and "grad" in str(run.error):
        runner.needs_grad = True
        run = _run(runner, flops, for_export)
    if run.error is not None and not runner.weightless and _has_fast_path(run.error):
        runner.stop_watching()  # Nested tensors, for one, work only on a fast path.
        run = _run(runner, flops, for_export)
    return run


def _has_fast_path(error: BaseException) -> bool:
    """Whether the code that raised asks if a ``TorchFunctionMode`` is watching it."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    return any("has_torch_function" in frame.f_code.co_names for frame in frames)


def _run(runner: ModelRunner, flops: bool, for_export: bool) -> EagerRun:
    counter = FlopCounterMode(display=False) if flops else None
    log = CallLog(counter, outlines=for_export)
    classes: dict[type, Any] = {}
    error, index = None, 0
    numbered = [*enumerate(runner.input_sets)]
    with runner.fresh(runner.state):
        # State is noted after the first call too, since the next may change it back.
        for batch in filter(None, (numbered[:1], numbered[1:])):
            with observed(runner.paths, log.around), counter or nullcontext():
                for index, input_set in batch:
                    log.begin(index)
                    arguments = input_set.copy()
                    try:
                        output = runner.call(runner.model, arguments)
                    except (Exception, SystemExit) as raised:
                        error = raised
                        break
                    if for_export:
                        classes |= {type(each): each for each in objects_in(output)}
            if for_export:
                runner.note_own_changes()
            if error is not None:
                break
    trace = EagerTrace(runner.paths, log.module_calls, grouped(runner.input_sets))
    objects = [*classes.values()]
    return EagerRun(trace, error, index, runner.is_stateful, log.is_full, objects)
