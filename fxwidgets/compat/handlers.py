"""Reading a live stack as the way out for an exception, from CPython's bytecode."""

import dis
from collections.abc import Iterable
from types import CodeType, FrameType, TracebackType


def is_in_try_except(frame: FrameType) -> bool:
    """Whether an exception from the frame's current call would meet an ``except``.

    A ``finally`` or a ``with`` does not count, though it may swallow one too.
    """
    code, offset = frame.f_code, frame.f_lasti
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    visited = set()
    while offset not in visited:
        visited.add(offset)
        offset = next((e.target for e in entries if e.start <= offset < e.end), offset)
        if offset not in visited and _starts_except(code, offset):
            return True
    return False


def _starts_except(code: CodeType, offset: int) -> bool:
    names = [
        each.opname for each in dis.get_instructions(code) if each.offset >= offset
    ]
    ends = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH", "WITH_EXCEPT_START", "RERAISE")
    first = next((name for name in names if name in ends), "")
    return first.startswith("CHECK") or names[:2] == ["PUSH_EXC_INFO", "POP_TOP"]


def extend_traceback(error: BaseException, callers: Iterable[FrameType]) -> None:
    """Add running frames, innermost first, as if ``error`` had passed through them."""
    for frame in callers:
        error.__traceback__ = TracebackType(
            error.__traceback__, frame, frame.f_lasti, frame.f_lineno
        )
