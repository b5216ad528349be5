"""Stopping a run without damage, wherever the interrupt lands.

Torch patches the model, builtins and its own globals while it exports, and an
exception at the wrong statement skips the code that undoes that. So an interrupt waits
for a place where an ordinary exception could be raised too. In case it cannot wait,
everything is put back afterwards as well.
"""

import gc
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from fxwidgets.compat.patching import patch_depth, undo_patches
from fxwidgets.compat.stacks import is_user_file
from fxwidgets.compat.torch_state import TorchState, is_safe_to_raise_in
from fxwidgets.diagnostics import causes
from fxwidgets.values.randomness import HostRandomState, RandomState

MAX_WAIT_SECONDS = 2.0

_requests = 0


def stop_if_asked() -> None:
    """Raise the interrupt that is waiting, or that torch has swallowed."""
    if _requests:
        raise KeyboardInterrupt


@contextmanager
def guarded() -> Iterator[list[Callable[[], None]]]:
    """Leave no trace of the block. Add to the list what else restores something."""
    global _requests
    torch_state, depth = TorchState(), patch_depth()
    restorers = [RandomState().restore, HostRandomState().restore]
    is_main = threading.current_thread() is threading.main_thread()
    may_wait = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    profiler = sys.getprofile()
    try:
        if may_wait:
            signal.signal(signal.SIGINT, _on_interrupt)
        yield restorers
        stop_if_asked()
    except BaseException as error:
        # A half-undone export raises whatever it trips over next.
        if not _requests and not is_interrupt(error):
            raise
        sys.setprofile(profiler)
        if may_wait:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        _finish_abandoned_contexts(error)
        undo_patches(depth)
        torch_state.restore()
        raise KeyboardInterrupt from None
    finally:
        for restore in restorers:
            restore()
        _requests = 0
        if may_wait:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def is_interrupt(error: BaseException) -> bool:
    return any(isinstance(link, KeyboardInterrupt) for link in causes(error))


def _on_interrupt(_: int, frame: FrameType | None) -> None:
    global _requests
    _requests += 1
    if _requests > 1 or _is_users(frame):
        sys.setprofile(None)
        raise KeyboardInterrupt
    deadline = time.monotonic() + MAX_WAIT_SECONDS

    def raise_when_safe(frame: FrameType, event: str, _: Any) -> None:
        is_safe = is_safe_to_raise_in(frame) or _is_users(frame.f_back)
        if event == "call" and (is_safe or time.monotonic() > deadline):
            raise KeyboardInterrupt

    sys.setprofile(raise_when_safe)


def _is_users(frame: FrameType | None) -> bool:
    return frame is not None and is_user_file(frame.f_code.co_filename)


def _finish_abandoned_contexts(error: BaseException) -> None:
    """A context that missed its exit runs it when it is collected: do that now."""
    for link in causes(error):
        traceback.clear_frames(link.__traceback__)
    gc.collect()
