"""Which operators a runtime hands to a delegate, and which it runs itself."""

from dataclasses import dataclass

from fxwidgets.records.source import Location


@dataclass(frozen=True, slots=True, kw_only=True)
class PlacedOperator:
    """One operator of the graph that was partitioned.

    Attributes:
        node: Its name in that graph.
        op: Without its overload, such as ``aten.cumsum``.
        partition: An index into ``Delegation.partitions``; ``None`` if left behind.
    """

    node: str
    op: str
    module: str | None = None
    location: Location | None = None
    partition: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Delegation:
    """How one program was partitioned.

    Attributes:
        partitions: The back end of each, such as ``XNNPACK``.
        operators: In the order in which they run.
        pass_index: The pass whose ``before`` graph has their nodes, if it was recorded.
    """

    partitions: tuple[str, ...] = ()
    operators: tuple[PlacedOperator, ...] = ()
    pass_index: int | None = None

    @property
    def left_behind(self) -> list[PlacedOperator]:
        return [each for each in self.operators if each.partition is None]
