"""Calling the model and its program, each as the user would."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, Self

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.results import CallResult


def call_eagerly(
    context: RunContext, request: ExportRequest, input_set: InputSet
) -> CallResult:
    """The reference result on a copy of ``input_set``. Use it in ``runner.fresh``."""
    arguments = input_set.copy()
    with request.call_context(), request.export_flags():
        return CallResult(context.runner.call(request.module, arguments), arguments)


class LoadedProgram:
    """A program that is loaded on first use, and stays so until the block ends."""

    def __init__(
        self, context: RunContext, request: ExportRequest, program: Program
    ) -> None:
        self.program = program
        self._context, self._request = context, request
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        vars(self).pop("_function", None)
        self._stack.close()

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return self._stack.enter_context(self.program.load())

    @contextmanager
    def running(self) -> Iterator[Callable[[InputSet], CallResult]]:
        """Yield a call of the program on a copy of an input set, and undo all after.

        Raises:
            Exception: Whatever loading the program raises.
        """
        context, runner = self._context, self._context.runner
        with context.patched(), runner.fresh(), self._request.call_context():
            function = self._function

            def call(input_set: InputSet) -> CallResult:
                arguments = input_set.copy()
                output = runner.call(function, arguments, eager=self.program.is_eager)
                return CallResult(output, arguments)

            yield call
