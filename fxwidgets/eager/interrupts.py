"""Handling SIGINT so that an interrupted run leaves the process intact.

Torch patches the model, builtins and its own globals while it exports, and an
exception at the wrong statement skips the code that undoes that. So an interrupt is
deferred to a point where an ordinary exception could be raised too. That is not always
possible, so global state is restored afterwards as well.
"""

import gc
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

from fxwidgets.compat.errors import causes
from fxwidgets.compat.patching import patch_depth, undo_patches
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.compat.torch_state import TorchState
from fxwidgets.compat.unwinding import is_step, may_abort
from fxwidgets.values.randomness import HostRandomState, RandomState

MAX_WAIT_SECONDS = 2.0

_WEAK_CONTAINERS = ("weakref", "_weakrefset", "torch.utils.weak")

_Handler = Callable[[int, FrameType | None], object]

_requests = 0
# The stack where an interrupt was raised. Torch may swallow the exception, and keep it.
_interrupted_frames: list[FrameType] = []


def stop_if_asked(caught: object = None) -> None:
    """Raise an interrupt that was deferred, or that torch has swallowed.

    Args:
        caught: What an export or a pass raised, which may wrap an interrupt.
    """
    if _requests or (isinstance(caught, BaseException) and _is_interrupt(caught)):
        raise KeyboardInterrupt


def _is_interrupt(error: BaseException) -> bool:
    return any(isinstance(link, KeyboardInterrupt) for link in causes(error))


@contextmanager
def guarded() -> Iterator[list[Callable[[], None]]]:
    """Make the block safe to interrupt. Callbacks added to the list run at its end."""
    with _interrupts_deferred() as handle_with:
        torch_state, depth = TorchState(), patch_depth()
        restorers = [RandomState().restore, HostRandomState().restore]
        try:
            try:
                handle_with(_raise_when_safe)
                stop_if_asked()
                yield restorers
                stop_if_asked()
            finally:
                handle_with(_defer)
        except BaseException as error:
            # An interrupted export can raise any other error while it unwinds.
            if not _requests and not _is_interrupt(error):
                raise
            _clear_frames([*_interrupted_frames, *_frames_of(error)])
            # A context that missed its exit runs it when it is collected, and puts back
            # state from the middle of the export. Restoring torch's globals can drop
            # the last reference to more of them, hence the second round.
            for _ in range(2):
                gc.collect()
                undo_patches(depth)
                torch_state.restore()
            raise KeyboardInterrupt from None
        finally:
            for restore in restorers:
                restore()


@contextmanager
def _interrupts_deferred() -> Iterator[Callable[[_Handler], None]]:
    """Defer SIGINT until the block ends, and yield a function to swap its handler.

    A handler that the user installed is left in place.
    """
    global _requests
    is_main = threading.current_thread() is threading.main_thread()
    is_ours = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def handle_with(handler: _Handler) -> None:
        if is_ours:
            signal.signal(signal.SIGINT, handler)
            _cancel_deferral()

    try:
        handle_with(_defer)
        yield handle_with
    finally:
        try:
            handle_with(signal.default_int_handler)
        finally:
            was_asked, _requests = _requests, 0
            _interrupted_frames.clear()
    if was_asked:
        raise KeyboardInterrupt


def _defer(_: int, __: FrameType | None) -> None:
    global _requests
    _requests += 1


def _raise_when_safe(number: int, frame: FrameType | None) -> None:
    _defer(number, frame)
    is_safe = _is_user_frame(frame) and _import_under_way(frame) is None
    # Deferring replaces the profile function, and a profiler could not be restored.
    can_defer = sys.getprofile() is None
    is_urgent = _requests > 1 or not can_defer
    if _requests > 2 or ((is_safe or is_urgent) and not may_abort(frame)):
        _cancel_deferral()
        _interrupt(frame)
    if can_defer:
        sys.setprofile(_DeferredInterrupt())


def _interrupt(frame: FrameType | None) -> NoReturn:
    while frame is not None:
        _interrupted_frames.append(frame)
        frame = frame.f_back
    raise KeyboardInterrupt


class _DeferredInterrupt:
    """A profile function that raises the interrupt at the next safe call.

    It lets an import finish, however long that takes: a half-imported torch module
    registers things twice on the next import, and fails until the kernel restarts.
    """

    def __init__(self) -> None:
        self._deadline = time.monotonic() + MAX_WAIT_SECONDS
        self._import: FrameType | None = None

    def __call__(self, frame: FrameType, event: str, _: object) -> None:
        if self._import is not None:
            if event == "return" and frame is self._import:
                self._import = None
        elif event == "call" and self._may_raise_in(frame):
            self._import = _import_under_way(frame)
            if self._import is None:
                _interrupt(frame)

    def _may_raise_in(self, frame: FrameType) -> bool:
        is_safe = is_step(frame) or _is_user_frame(frame.f_back)
        is_late = _requests > 1 or time.monotonic() > self._deadline
        if frame.f_globals is globals() or not (is_safe or is_late):
            return False
        return not _is_finalizing(frame) and not may_abort(frame)


def _cancel_deferral() -> None:
    if isinstance(sys.getprofile(), _DeferredInterrupt):
        sys.setprofile(None)


def _is_user_frame(frame: FrameType | None) -> bool:
    return frame is not None and is_user_file(frame.f_code.co_filename)


def _is_finalizing(frame: FrameType) -> bool:
    """Whether Python would print an exception from this call, and carry on."""
    module = frame.f_globals.get("__name__") or ""
    return frame.f_code.co_name == "__del__" or module in _WEAK_CONTAINERS


def _import_under_way(frame: FrameType | None) -> FrameType | None:
    """The outermost frame of an import that began inside fxwidgets."""
    outermost = inside_ours = None
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        if module in ("importlib._bootstrap", "_frozen_importlib"):
            outermost = frame
        elif module.startswith("fxwidgets."):
            inside_ours = outermost
        frame = frame.f_back
    return inside_ours


def _frames_of(error: BaseException) -> list[FrameType]:
    """The frames that an exception holds, also through its causes and contexts."""
    links = [error]
    for link in links:
        for earlier in (link.__cause__, link.__context__):
            if earlier is not None and earlier not in links:
                links.append(earlier)
    return [f for link in links for f, _ in traceback.walk_tb(link.__traceback__)]


def _clear_frames(frames: list[FrameType]) -> None:
    """Free the frames' locals now, and not when the user drops the exception."""
    for frame in frames:
        with suppress(RuntimeError):  # It is still running.
            frame.clear()
            # Before Python 3.13 this is a copy, which only another read updates.
            _ = frame.f_locals
