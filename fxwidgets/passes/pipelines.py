"""Pipelines: the seams at which to record passes, and the formats of their graphs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from fxwidgets.compat.pass_seams import SEAMS, Seam
from fxwidgets.passes.snapshots import FX, GraphFormat


@dataclass(frozen=True)
class Pipeline:
    """What the recorder needs to know about one of a target's pass pipelines.

    Attributes:
        name: Its name in ``record_passes(pipelines=...)``.
        formats: The formats of its graphs, besides FX.
        requires: A package without which it cannot run, and so has nothing to record.
        settings: A context manager that makes it run every pass, such as no caching.
        if_imported: Whether to record it only if ``requires`` is imported already,
            since importing that is slow or has side effects.
    """

    name: str
    seams: Sequence[Seam]
    formats: Sequence[GraphFormat] = ()
    requires: str | None = None
    settings: Callable[[], AbstractContextManager[Any]] = nullcontext
    if_imported: bool = False


EXPORT = Pipeline("export", SEAMS["export"])
PASS_MANAGER = Pipeline("pass_manager", SEAMS["pass_manager"])


def with_export_pipelines(own: Iterable[Pipeline]) -> list[Pipeline]:
    """A target's own pipelines, with the two that any export may run."""
    return [EXPORT, *own, PASS_MANAGER]


def formats_of(pipelines: Iterable[Pipeline]) -> list[GraphFormat]:
    return [FX, *(each for pipeline in pipelines for each in pipeline.formats)]
