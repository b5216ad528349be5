"""The contexts around each export: the user's ``patches``, and a repair's fixes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from fxwidgets.eager.runner import ModelRunner
from fxwidgets.values.inputs import InputSet, read_input_set, signature_of

Patch = Callable[[], AbstractContextManager[Any]]
Rewrite = Callable[[InputSet], InputSet]


@dataclass(frozen=True)
class FixPatch:
    """A repair's fixes, as source for a script and as what that source does.

    Attributes:
        applied: Makes the context that ``context`` spells. It may be nested.
        registration: A statement for a script to run first, if any is needed.
    """

    applied: Patch
    imports: Sequence[str]
    definitions: str
    registration: str
    context: str

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """``function``, with the fixes applied for the length of each call."""

        def call(*args: Any, **kwargs: Any) -> Any:
            with self.applied():
                return function(*args, **kwargs)

        return call


_rewrites: WeakKeyDictionary[ModelRunner, Rewrite] = WeakKeyDictionary()


@contextmanager
def active(patches: Sequence[Patch], runner: ModelRunner) -> Iterator[Rewrite]:
    """Enter the patches in order, and yield their rewrite of an input set.

    What they do to the model is undone afterwards. They are not entered twice over,
    since one that scales a weight would scale it again.
    """
    if not patches or runner in _rewrites:
        yield _rewrites.get(runner, lambda input_set: input_set)
        return
    with runner.altered(_entered(patches)) as rewrite:
        try:
            _rewrites[runner] = rewrite
            yield rewrite
        finally:
            _rewrites.pop(runner, None)


@contextmanager
def _entered(patches: Sequence[Patch]) -> Iterator[Rewrite]:
    rewrites: list[Callable[..., Any]] = []

    def rewrite(input_set: InputSet) -> InputSet:
        for function in rewrites:
            given = input_set.copy()
            input_set = read_input_set(
                function(*given) if takes_two(function) else function(given)
            )
        return input_set

    with ExitStack() as stack:
        for patch in patches:
            context = patch()
            if not hasattr(context, "__enter__"):
                raise TypeError(
                    f"The patch {patch!r} returned {type(context).__name__}, not a "
                    "context manager. Decorate it with contextlib.contextmanager."
                )
            value = stack.enter_context(context)
            if is_rewrite(value, context):
                rewrites.append(value)
        yield rewrite


def is_rewrite(value: Any, context: AbstractContextManager[Any]) -> bool:
    """Whether the value that a patch's context yielded rewrites input sets."""
    # mock.patch yields the replacement, and many contexts yield themselves.
    is_mock = type(context).__module__ == "unittest.mock"
    return callable(value) and value is not context and not is_mock


def takes_two(function: Callable[..., Any]) -> bool:
    """Whether it wants ``(args, kwargs)`` as two arguments, not as a pair."""
    try:
        signature_of(function).bind(None)
    except TypeError:
        return True
    return False
