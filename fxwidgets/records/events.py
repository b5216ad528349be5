"""The events that a run sends to the widget, a progress bar or a parent process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fxwidgets.records.bisections import Bisection, Step
from fxwidgets.records.report import Report


@dataclass(frozen=True, slots=True)
class Progress:
    """The run has begun a stage.

    Attributes:
        stage: Its description, such as "Exporting with torch.export".
        modules: The paths of the modules now under test, if it is not the whole model.
    """

    stage: str
    modules: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Found:
    """New values for some of the report's fields."""

    fields: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Searched:
    """A search has begun, or one that was unfinished has a new state.

    Attributes:
        newer: How many searches have begun since this one.
    """

    bisection: Bisection
    begun: bool
    newer: int = 0


@dataclass(frozen=True, slots=True)
class Stepped:
    """A search has taken a step."""

    step: Step
    newer: int = 0


@dataclass(frozen=True, slots=True)
class Concluded:
    """The verdict is final. What follows cannot change it, even by being cut short."""


Event = Progress | Found | Searched | Stepped | Concluded
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """A listener that does nothing."""


def advance(report: Report, event: Event) -> Report:
    """The report with ``event`` applied. Applying all events gives the final report."""
    searches = [*report.bisections]
    match event:
        case Found(fields):
            return replace(report, **fields)
        case Searched(bisection, begun=True):
            searches.append(bisection)
        case Searched(bisection, newer=newer):
            searches[-1 - newer] = bisection
        case Stepped(step, newer):
            search = searches[-1 - newer]
            searches[-1 - newer] = replace(search, steps=(*search.steps, step))
        case _:
            return report
    return replace(report, bisections=searches)
