"""From a stack to the module whose code it is in, and the user's line."""

import inspect
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import FrameType

from fxwidgets.compat.capture import dynamo_frames
from fxwidgets.compat.modules import is_call_frame
from fxwidgets.compat.stacks import function_source, is_user_file, user_location
from fxwidgets.diagnostics import causes
from fxwidgets.records.source import Location
from fxwidgets.tracing.observing import ModulePaths


@dataclass(frozen=True, slots=True)
class Place:
    """Where in a model something happened.

    Attributes:
        modules: The module whose code it was. If the stack shows only its class,
            every module that it may have been.
        call: The innermost module being called, if that is known. It is another one
            where a module uses a method of its child that is not ``forward``.
        location: The innermost line of the user's code inside the model.
    """

    modules: tuple[str, ...]
    call: str | None
    location: Location | None


def place_of_error(error: BaseException, paths: ModulePaths) -> Place | None:
    """Where ``error``, or the error behind it, was raised; ``None`` if outside."""
    for link in causes(error):
        frames = [*traceback.walk_tb(link.__traceback__)]
        if place := _place(frames, dynamo_frames(link), paths):
            return place
    return None


def place_of_frame(frame: FrameType | None, paths: ModulePaths) -> Place | None:
    """Where the running code is; ``None`` if outside the model."""
    return _place([*traceback.walk_stack(frame)][::-1], dynamo_frames(), paths)


def place_of_lines(
    lines: Sequence[tuple[str, int]], paths: ModulePaths
) -> Place | None:
    """The place of a stack that is known only by (file, line), outermost first."""
    sources = {
        path: function_source(module.forward)
        for path, module in paths.modules.items()
        if inspect.isroutine(getattr(module, "forward", None))
    }
    for file, line in reversed(lines):
        owners = tuple(
            path
            for path, source in sources.items()
            if source
            and source.file == file
            and 0 <= line - source.first_line < len(source.lines)
        )
        if owners:
            return Place(owners, None, user_location(lines))
    return None


def _place(
    frames: Sequence[tuple[FrameType, int]],
    traced: Sequence[tuple[str, int]],
    paths: ModulePaths,
) -> Place | None:
    owned = [*_owned(frames, paths)]
    if not owned:
        return place_of_lines(traced, paths) if traced else None
    calls = [path for i, path in owned if is_call_frame(frames[i][0].f_code.co_name)]
    lines = [(f.f_code.co_filename, line) for f, line in frames[owned[0][0] :]]
    call = calls[-1] if calls else None
    return Place((owned[-1][1],), call, user_location([*lines, *traced]))


def _owned(
    frames: Sequence[tuple[FrameType, int]], paths: ModulePaths
) -> Iterable[tuple[int, str]]:
    """The index of each frame that is a method of one of the modules, and its path."""
    for index, (frame, _) in enumerate(frames):
        code = frame.f_code
        is_method = code.co_argcount and code.co_varnames[0] == "self"
        if is_method and (
            is_call_frame(code.co_name) or is_user_file(code.co_filename)
        ):
            path = paths.path_of(frame.f_locals.get("self"))
            if path is not None:
                yield index, path
