"""How a record shows itself: as a view in a notebook, as text anywhere else."""


class Displayable:
    """Base of the records that users get as results. Subclasses define ``__str__``.

    A dataclass among them passes ``repr=False`` to keep this ``__repr__``.
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        raise NotImplementedError

    def _ipython_display_(self) -> None:
        from fxwidgets.widgets.display import show

        show(self)
