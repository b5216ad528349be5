"""Mapping a stack to a module of the model and a line of the user's code."""

import dis
import inspect
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from types import FrameType

from torch.fx import Node

from fxwidgets.compat.capture import dynamo_frames
from fxwidgets.compat.errors import causes
from fxwidgets.compat.modules import is_call_frame, is_input_check
from fxwidgets.compat.prompts import is_generated
from fxwidgets.compat.stacks import (
    function_lines,
    is_entry_point,
    is_library_file,
    is_user_file,
    own_location,
    printed_frames,
    user_location,
)
from fxwidgets.eager.observing import ModulePaths
from fxwidgets.records.source import Location

# Stacks, outermost first, with the line that each frame or file is at.
_Frames = Sequence[tuple[FrameType, int]]
_Lines = Sequence[tuple[str, int]]

# Every operator of a tensor subclass runs through these, so they locate nothing.
_OPERATOR_HANDLERS = ("__torch_dispatch__", "__torch_function__")


@dataclass(frozen=True, slots=True)
class Place:
    """Where in a model something happened.

    Attributes:
        modules: The module whose code was running. If the stack shows only its class,
            every instance that it could be.
        call: The innermost module being called, if that is known. It is another one
            where a module uses a method of its child that is not ``forward``.
        location: The innermost line of the user's code inside the model.
    """

    modules: tuple[str, ...]
    call: str | None
    location: Location | None


def place_of_error(error: BaseException, paths: ModulePaths) -> Place | None:
    """Where ``error``, or the error behind it, was raised; ``None`` if outside."""
    found = None
    for link in causes(error):
        frames = [*traceback.walk_tb(link.__traceback__)]
        if place := _place(frames, dynamo_frames(link), paths):
            found = place
            if not _is_raised_by_user(link):
                break
    return found


def _is_raised_by_user(error: BaseException) -> bool:
    """Whether a ``raise`` in user code made it, perhaps only to wrap another error."""
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    if entry is None or not is_user_file(entry.tb_frame.f_code.co_filename):
        return False
    return dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


def place_of_frame(frame: FrameType | None, paths: ModulePaths) -> Place | None:
    """Where the running code is; ``None`` if outside the model."""
    return _place(_frames_of_run(frame), dynamo_frames(), paths)


def running_lines(frame: FrameType | None) -> _Lines:
    """The stack below the call that began the run, such as ``explore``."""
    return _lines(_frames_of_run(frame))


def caller_of(
    at: Location | None, error: BaseException | None, node: Node | None
) -> Location | None:
    """The user's own line above a library's, from the error's or the node's stack."""
    if at is None or not is_library_file(at.file):
        return None
    stacks = [_raising_lines(link) for link in causes(error)] if error else []
    stacks += [printed_frames(node.meta.get("stack_trace") or "")] if node else []
    for stack in stacks:
        if (line := (at.file, at.line)) in stack:
            return own_location(stack[: stack.index(line)])
    return None


def _raising_lines(error: BaseException) -> _Lines:
    """From the first call of a module on, since the user's exporter may be above it."""
    frames = [*traceback.walk_tb(error.__traceback__)]
    calls = (i for i, (f, _) in enumerate(frames) if is_call_frame(f.f_code.co_name))
    return [*_lines(frames[next(calls, len(frames)) :]), *dynamo_frames(error)]


def _frames_of_run(frame: FrameType | None) -> _Frames:
    """Not the whole stack: a method of the model itself may have called ``explore``."""
    stack = traceback.walk_stack(frame)
    return [*takewhile(lambda f: not is_entry_point(f[0].f_code.co_filename), stack)][
        ::-1
    ]


def _lines(frames: _Frames) -> _Lines:
    return [
        (frame.f_code.co_filename, line)
        for frame, line in frames
        if not is_generated(frame.f_code.co_filename, line, frame.f_code.co_name)
        and frame.f_code.co_name not in _OPERATOR_HANDLERS
    ]


def place_of_lines(lines: _Lines, paths: ModulePaths) -> Place | None:
    """The place of a stack that is known only by (file, line), outermost first."""
    forwards = {
        path: found
        for path, module in paths.modules.items()
        if inspect.isroutine(getattr(module, "forward", None))
        and (found := function_lines(module.forward))
    }
    owners = [
        tuple(
            path
            for path, (home, numbers) in forwards.items()
            if home == file and line in numbers
        )
        for file, line in lines
    ]
    inside = [index for index, found in enumerate(owners) if found]
    if not inside:
        return None
    return Place(owners[inside[-1]], None, user_location(lines[inside[0] :]))


def _place(frames: _Frames, traced: _Lines, paths: ModulePaths) -> Place | None:
    owned = [*_module_frames(frames, paths)]
    inner = place_of_lines(traced, paths) if traced else None
    # Even a non-strict export has Dynamo trace the branches of a torch.cond.
    if not owned or (inner and inner.location and owned[-1][1] not in inner.modules):
        return inner
    calls = [path for i, path in owned if is_call_frame(frames[i][0].f_code.co_name)]
    lines = _lines(frames[owned[0][0] :])
    call = calls[-1] if calls else None
    return Place((owned[-1][1],), call, user_location([*lines, *traced]))


def _module_frames(frames: _Frames, paths: ModulePaths) -> Iterable[tuple[int, str]]:
    """The index of each frame that is a method of one of the modules, and its path."""
    for index, (frame, _) in enumerate(frames):
        code = frame.f_code
        owner = code.co_qualname.rpartition(".")[0]
        first = code.co_varnames[0] if code.co_argcount else ""
        is_in_class = owner and not owner.endswith("<locals>")
        is_method = first == "self" or (first and is_in_class)
        is_call = is_call_frame(code.co_name)
        if is_method and (is_call or is_user_file(code.co_filename)):
            path = paths.path_of(frame.f_locals.get(first))
            if path is not None and not is_input_check(paths.modules[path]):
                yield index, path
