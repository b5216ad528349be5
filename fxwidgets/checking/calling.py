"""Calling the model and its program, each as the user would."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, Self

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.eager.changed_weights import ChangedWeights
from fxwidgets.eager.runner import Checkpoint
from fxwidgets.eager.state import Changes
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied_together
from fxwidgets.values.results import CallResult


def call_eagerly(
    context: RunContext, request: ExportRequest, input_set: InputSet
) -> CallResult:
    """The reference result on a copy of ``input_set``.

    Use it in ``runner.fresh``, and outside ``LoadedProgram.running``, where the model
    is as the patches and the exporter have made it.
    """
    runner = context.runner
    with request.call_context(), request.export_flags():
        if request.fast_paths:
            output, arguments = runner.call_plainly(request.module, input_set)
        else:
            arguments = input_set.copy()
            output = runner.call(request.module, arguments)
    return _result(context, output, arguments)


def keep_changes(context: RunContext, program: Program, changes: Changes) -> None:
    """Before the model is restored, give ``program`` what was done to the model."""
    if not context.may_alter_model:
        return
    program.changes = context.runner.foreign(changes)
    weights = ChangedWeights(context.runner)
    if not {*weights.names} <= {*program.changed_weights}:
        program.changed_weights = weights.names
        program.keep_weights(weights)


class LoadedProgram:
    """A program that is loaded on first use, and stays so until the block ends."""

    def __init__(
        self, context: RunContext, request: ExportRequest, program: Program
    ) -> None:
        self.program = program
        self._context, self._request = context, request
        self._stack = ExitStack()
        self._checkpoint = Checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        vars(self).pop("_function", None)
        self._stack.close()

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return self._stack.enter_context(self.program.load())

    @contextmanager
    def running(
        self, *, resume: bool = False
    ) -> Iterator[Callable[[InputSet], CallResult]]:
        """Yield a call of the program on a copy of an input set, and undo all after.

        Args:
            resume: Go on from the state that the last block's calls reached.

        Raises:
            Exception: Whatever loading the program raises.
        """
        context, runner, program = self._context, self._context.runner, self.program
        if not resume:
            self._checkpoint = Checkpoint(dict(program.changes))
            program.reset()

        def call(input_set: InputSet) -> CallResult:
            arguments = input_set.copy()
            output = runner.call(function, arguments, eager=program.is_eager)
            return _result(context, output, arguments)

        # A program must hold its fixes, unless it may capture the model again.
        patched = context.patched(fixed=context.target.capture.recompiles)
        with patched, runner.resumed(self._checkpoint) as save:
            with self._request.call_context():
                function = self._function
                yield call
            # A compiler may do its work, and its writing, only when it is called.
            keep_changes(context, program, save())


def _result(context: RunContext, output: Any, arguments: InputSet) -> CallResult:
    """A result that stays as it is when the model's state changes, or is restored."""
    if context.runner.is_stateful or context.may_alter_model:
        output, args, kwargs = copied_together((output, *arguments))
        arguments = InputSet(args, kwargs)
    return CallResult(output, arguments)
