"""Patching attributes, and restoring them even after an interrupt."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

_ABSENT = object()


@dataclass(eq=False)
class _SavedAttribute:
    owner: object
    name: str
    own_value: object

    def undo(self) -> None:
        if self.own_value is not _ABSENT:
            _assign(self.owner, self.name, self.own_value)
        elif self.name in vars(self.owner):
            if isinstance(self.owner, type):
                delattr(self.owner, self.name)
            else:
                del vars(self.owner)[self.name]


# An interrupt can land between any two statements and skip a ``finally``. Patches are
# listed before they are made, so that an enclosing block can undo what was skipped.
_active: list[_SavedAttribute] = []


@contextmanager
def patched(owner: object, name: str, wrap: Callable[[Any], object]) -> Iterator[None]:
    """Replace ``owner.name`` with ``wrap(owner.name)`` inside the block.

    Raises:
        AttributeError: If ``owner`` has no such attribute.
    """
    with patch_scope():
        patch(owner, name, wrap)
        yield


@contextmanager
def patch_scope() -> Iterator[None]:
    """Undo every ``patch`` made inside the block."""
    depth = patch_depth()
    try:
        yield
    finally:
        undo_patches(depth)


def patch(owner: object, name: str, wrap: Callable[[Any], object]) -> None:
    """Replace ``owner.name`` with ``wrap(owner.name)`` until the scope ends."""
    replacement = wrap(getattr(owner, name))
    _active.append(_SavedAttribute(owner, name, vars(owner).get(name, _ABSENT)))
    _assign(owner, name, replacement)


def patch_depth() -> int:
    return len(_active)


def undo_patches(depth: int) -> None:
    """Undo the patches made since ``patch_depth()`` was ``depth``, newest first."""
    while len(_active) > depth:
        _active[-1].undo()
        _active.pop()


def _assign(owner: object, name: str, value: object) -> None:
    if isinstance(owner, type):
        setattr(owner, name, value)
    else:
        vars(owner)[name] = value  # Bypasses __setattr__, such as nn.Module's.
