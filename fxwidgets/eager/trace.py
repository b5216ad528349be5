"""Running a model eagerly to see what flows through each of its modules."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from traceback import walk_tb
from typing import Any

from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from fxwidgets.compat.capture import without_fake_mode
from fxwidgets.diagnostics import summary
from fxwidgets.eager.calls import CallLog
from fxwidgets.eager.models import as_module
from fxwidgets.eager.observing import Forward, ModulePaths, observed
from fxwidgets.eager.places import place_of_error
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.eager.tree import EagerTrace
from fxwidgets.records.modules import ModuleTree, Status, amended
from fxwidgets.values.inputs import MAX_INPUT_SETS, InputSet, grouped, read_inputs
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
    """Run every input set; ``for_export`` adds state changes and output classes."""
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
    log = CallLog(counter)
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


@dataclass
class RecordedCalls:
    """The calls that a model got inside ``record_calls``.

    Attributes:
        inputs: A copy of each call's arguments, as a list that ``explore`` accepts.
        tree: What flowed through each submodule. It is filled when the block ends.
    """

    inputs: list[InputSet] = field(default_factory=list)
    tree: ModuleTree = field(default_factory=ModuleTree)


@contextmanager
def record_calls(model: object) -> Iterator[RecordedCalls]:
    """Record the calls that other code, such as ``generate``, makes to a model.

    Calls of a submodule from outside the model's own ``forward`` are left out.

    >>> import torch
    >>> model = torch.nn.Linear(4, 4)
    >>> with record_calls(model) as calls:
    ...     _ = model(model(torch.ones(3, 4)))
    >>> len(calls.inputs)
    2
    """
    module = as_module(model)
    if not hasattr(model, "forward"):
        raise TypeError(
            f"record_calls needs the nn.Module itself, not a {type(model).__name__}: "
            "it cannot see calls of anything else."
        )
    paths, log, calls = ModulePaths(module), CallLog(), RecordedCalls()
    inside = False

    def around(path: str, forward: Forward, arguments: InputSet) -> Any:
        nonlocal inside
        if inside:
            return log.around(path, forward, arguments)
        if path or len(calls.inputs) >= MAX_INPUT_SETS:
            return forward(*arguments.args, **arguments.kwargs)
        log.begin(len(calls.inputs))
        calls.inputs.append(_without_defaults(module, arguments.copy()))
        inside = True
        try:
            return log.around(path, forward, arguments)
        finally:
            inside = False

    try:
        with observed(paths, around):
            yield calls
    finally:
        calls.tree = EagerTrace(paths, log.module_calls, grouped(calls.inputs)).tree()


def _without_defaults(module: nn.Module, arguments: InputSet) -> InputSet:
    """Drop the ``return_dict`` of ``generate``, if the configuration says the same.

    It lands in ``**kwargs``, and then torch accepts no ``dynamic_shapes`` at all.
    """
    default = getattr(getattr(module, "config", None), "return_dict", None)
    if default is not None and arguments.kwargs.get("return_dict") is default:
        del arguments.kwargs["return_dict"]
    return arguments
