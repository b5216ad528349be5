"""The numeric errors of items and modules, each with its comparison's verdict."""

from collections.abc import Iterable
from typing import NamedTuple

from fxwidgets.records.bisections import Item
from fxwidgets.records.modules import ModuleRecord
from fxwidgets.widgets.data.encoding import finite


class Error(NamedTuple):
    """``close`` is ``None`` in a report that was saved without it."""

    absolute: float
    close: bool | None


class Errors(NamedTuple):
    """The error when fed the reference's inputs, and with what it inherits."""

    own: Error | None = None
    inherited: Error | None = None


def item_errors(item: Item) -> Errors:
    own = _error(item.own_error, item.own_close)
    return Errors(own, _error(item.inherited_error, item.inherited_close))


def module_errors(record: ModuleRecord) -> Errors:
    own = _error(record.own_error, record.own_close)
    is_only_own = own is not None and record.close is None
    return Errors(own, None if is_only_own else _error(record.error, record.close))


def worst_error(errors: Iterable[Error | None]) -> Error | None:
    """The largest that fails; the largest of all if none does."""
    measured = filter(None, errors)
    return max(measured, key=lambda e: (e.close is False, e.absolute), default=None)


def _error(absolute: float | None, close: bool | None) -> Error | None:
    size = finite(absolute)
    return None if size is None else Error(size, close)
