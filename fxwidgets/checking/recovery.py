"""Carrying a non-strict export on past the errors that its modules raise.

An error is caught where it leaves a module's ``forward``, and the call returns a
stand-in. So one trace meets every such fault. At its end the first error is raised
after all, and the exporter sees the failure that it would have seen anyway.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple

from torch.export import ExportedProgram

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.observer import ExportObserver
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat.capture import (
    captures_wrapped,
    module_stack_depth,
    resume_after_error,
)
from fxwidgets.compat.errors import causes
from fxwidgets.compat.handlers import extend_traceback, is_in_try_except
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.eager import interrupts
from fxwidgets.eager.addresses import Address, CallStack
from fxwidgets.eager.calls import named_arguments
from fxwidgets.eager.observing import Forward, observed
from fxwidgets.eager.stand_ins import StandIns
from fxwidgets.passes.timeline import Timeline
from fxwidgets.records.events import Progress
from fxwidgets.values.inputs import InputSet

_NO_RESULT = object()


class Caught(NamedTuple):
    """An error, with the traceback of the whole trace, and the call that it left.

    Attributes:
        may_be_constant: Whether its stand-in has a tensor whose value the export might
            have known. Healthy code that reads that value then fails.
    """

    error: Exception
    address: Address
    may_be_constant: bool


class Recovery:
    """Recovers from errors in the first ``torch.export`` that an exporter runs.

    Attributes:
        caught: The errors in order, one for each module. Only the first is certainly
            the model's own: a stand-in may have caused a later one.
        last_error: What ended the export after those, if anything did.
        program: What was captured with the stand-ins, if nothing did.
    """

    def __init__(
        self,
        context: RunContext,
        request: ExportRequest,
        observer: ExportObserver,
        timeline: Timeline | None,
    ) -> None:
        calls = context.eager_run.trace.module_calls
        self.stand_ins = StandIns(calls, request.input_sets, observer.symbolic)
        self.caught: list[Caught] = []
        self.last_error: Exception | None = None
        self.program: ExportedProgram | None = None
        self._context, self._request = context, request
        self._observer, self._timeline = observer, timeline
        self._stack, self._failed = CallStack(), set[str]()
        self._results: dict[Address, dict[Address, Any]] = {}  # By running caller.
        self._has_begun = False
        self._entry: FrameType | None = None  # Where the capture began, while it runs.

    @contextmanager
    def active(self) -> Iterator[None]:
        """Recover in the block, in which modules' calls must go through ``around``."""
        with captures_wrapped(self._capture):
            yield

    def around(self, path: str, forward: Forward, arguments: InputSet) -> Any:
        if self._entry is None:
            return forward(*arguments.args, **arguments.kwargs)
        with self._stack.entered(path) as address:
            if path in self._failed:
                with suppress(Exception):
                    return self._maker(address, forward, arguments)()
            depth = module_stack_depth()
            try:
                result = forward(*arguments.args, **arguments.kwargs)
            except Exception as error:
                interrupts.stop_if_asked(error)
                callers = self._callers(sys._getframe(1))
                if not _may_recover(error, callers):
                    raise
                try:
                    make = self._maker(address, forward, arguments)
                    resume_after_error(depth)
                    result = make()
                except Exception:  # The caller's result may be easier to work out.
                    result = _NO_RESULT
                if result is _NO_RESULT:
                    raise
                extend_traceback(error, callers)
                self._keep(error, address)
            else:
                self._results.setdefault(address[:-1], {})[address] = result
            finally:
                self._results.pop(address, None)
            return result

    def fails_the_model(self) -> bool:
        """Whether the first error, raised by the same call in eager mode, gets out.

        If the model deals with it, then its export does not fail there at all.
        """
        context, runner, request = self._context, self._context.runner, self._request
        error, failing, _ = self.caught[0]
        stack, probe = CallStack(), _alike(error)

        def around(path: str, forward: Forward, arguments: InputSet) -> Any:
            with stack.entered(path) as address:
                if address == failing:
                    raise probe
                return forward(*arguments.args, **arguments.kwargs)

        try:
            with (
                context.patched(),
                runner.fresh(),
                request.call_context(),
                observed(context.paths, around),
                context.target.capture.flags(),
            ):
                runner.call(request.module, request.sample.copy())
        except Exception as raised:
            return raised is probe
        return False

    def _capture(self, capture: Callable[[], ExportedProgram]) -> ExportedProgram:
        if self._has_begun:  # Such as ONNX's second attempt, with strict=True.
            return capture()
        self._has_begun = True
        self._step = self._timeline.current if self._timeline else None
        with ExitStack() as self._after_first_error:
            try:
                self._entry = sys._getframe()
                program = capture()
            except Exception as error:
                if not self.caught:
                    raise
                interrupts.stop_if_asked(error)
                self.last_error = error
            else:
                if not self.caught:
                    return program
                self.program = program
            finally:
                self._entry = None
                self._results.clear()
        raise self.caught[0].error

    def _callers(self, innermost: FrameType) -> list[FrameType]:
        frames = (frame for frame, _ in walk_stack(innermost))
        return [*takewhile(lambda frame: frame is not self._entry, frames)]

    def _keep(self, error: Exception, address: Address) -> None:
        path = address[-1][0]
        if not self.caught:
            # The report describes the user's export, which ends here.
            self._after_first_error.enter_context(self._observer.off_the_record())
            if self._timeline:
                self._timeline.fail_inside(self._step, error)
        self.caught.append(
            Caught(error, address, self.stand_ins.made[-1].may_be_constant)
        )
        self._failed.add(path)
        stage = f"Exporting on past an error in {path or 'the model'}"
        self._context.listen(Progress(stage, (path,)))

    def _maker(
        self, address: Address, forward: Forward, arguments: InputSet
    ) -> Callable[[], Any]:
        named = named_arguments(forward, arguments)
        return self.stand_ins.maker(address, named, self._results.get(address, {}))


def _may_recover(error: Exception, callers: Sequence[FrameType]) -> bool:
    """False if the process is short of resources, or the model may catch the error."""
    if any(isinstance(link, RecursionError | MemoryError) for link in causes(error)):
        return False
    own = (frame for frame in callers if is_user_file(frame.f_code.co_filename))
    return not any(map(is_in_try_except, own))


def _alike(error: Exception) -> Exception:
    """An error that the same handlers catch. Raising ``error`` would change it."""
    other = type(error).__new__(type(error))
    other.args = error.args
    vars(other).update(vars(error))
    return other
