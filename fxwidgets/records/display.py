"""How a record shows itself: as a view in a notebook, as text anywhere else."""

from collections.abc import Sequence
from typing import Any, TypeVar, overload

from fxwidgets.records.printing import printable

Record = TypeVar("Record")


class Displayable:
    """Base of the records that users get as results. Subclasses define ``__str__``.

    Its text is made ``printable``.
    A dataclass among them passes ``repr=False`` to keep this ``__repr__``.
    """

    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if text := vars(cls).get("__str__"):
            cls.__str__ = lambda self: printable(text(self))  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        raise NotImplementedError

    def _ipython_display_(self) -> None:
        from fxwidgets.widgets.display import show

        show(self)


class RecordList(Displayable, Sequence[Record]):
    """A result that is also the sequence of its ``records``."""

    records: tuple[Record, ...]

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | Sequence[Record]:
        return self.records[index]

    def __len__(self) -> int:
        return len(self.records)
