"""A pipeline: where its passes can be seen, and how its graphs are read."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from fxwidgets.compat.pass_seams import SEAMS, Seam
from fxwidgets.passes.snapshots import FX, GraphFormat


@dataclass(frozen=True)
class Pipeline:
    """What a target hands to the recorder.

    Attributes:
        name: As ``record_passes(pipelines=...)`` spells it.
        formats: Of its graphs, besides FX.
        requires: A package without which it cannot run, and so has nothing to record.
        settings: A context in which it runs all of its passes.
    """

    name: str
    seams: Sequence[Seam]
    formats: Sequence[GraphFormat] = ()
    requires: str | None = None
    settings: Callable[[], AbstractContextManager[Any]] = nullcontext


EXPORT = Pipeline("export", SEAMS["export"])
PASS_MANAGER = Pipeline("pass_manager", SEAMS["pass_manager"])


def around_export(own: Iterable[Pipeline]) -> list[Pipeline]:
    """A target's own pipelines, with the two that any export may run."""
    return [EXPORT, *own, PASS_MANAGER]


def formats_of(pipelines: Iterable[Pipeline]) -> list[GraphFormat]:
    return [FX, *(each for pipeline in pipelines for each in pipeline.formats)]
