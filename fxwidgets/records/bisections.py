"""A search over modules, nodes or passes, step by step."""

from dataclasses import dataclass, field
from typing import Literal

from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.display import Displayable

Result = Literal["pass", "mismatch", "crash"]


@dataclass(frozen=True, slots=True)
class Item:
    """One of the things searched: a module, a node or a pass.

    Attributes:
        name: The module's path, the node's name or the pass's name.
        label: The module's class, the node's operator or the pass's stage.
        module: The module that it belongs to.
        own_error: Its largest absolute error when fed the reference's inputs.
        inherited_error: The same when fed the candidate's own upstream values.
    """

    name: str
    label: str = ""
    module: str | None = None
    own_error: float | None = None
    inherited_error: float | None = None


@dataclass(frozen=True, slots=True)
class Step:
    """One experiment.

    Attributes:
        ranges: The items tried, as half-open ranges of indices into ``items``.
        error: The largest absolute error, if numbers were compared.
        summary: What was tried and what came of it, in one line.
        report: The differences or the exception, in full.
        code: The slice that was run, if it is a graph.
        remaining: An estimate of how many steps were left after this one.
    """

    ranges: tuple[tuple[int, int], ...]
    result: Result
    seconds: float
    error: float | None = None
    summary: str = ""
    report: str = ""
    code: str = ""
    differences: tuple[Difference, ...] = ()
    remaining: int | None = None


@dataclass(frozen=True, repr=False)
class Bisection(Displayable):
    """A search and what it found.

    Attributes:
        over: What the items are.
        tolerance: The absolute tolerance, to draw beside the errors.
        notes: What the result does not rule out, and why it may have stopped early.
        finished: False while it runs, and if it was interrupted.
    """

    over: Literal["modules", "nodes", "passes"]
    method: str
    title: str
    items: tuple[Item, ...]
    steps: tuple[Step, ...] = ()
    culprits: list[Culprit] = field(default_factory=list)
    tolerance: float | None = None
    notes: tuple[str, ...] = ()
    finished: bool = False
