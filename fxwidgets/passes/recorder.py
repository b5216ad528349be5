"""Recording the passes of whatever pipelines run."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from fxwidgets.compat.patching import patch_scope
from fxwidgets.diagnostics import DiagnosticLog, summary
from fxwidgets.passes.pipelines import Pipeline, formats_of
from fxwidgets.passes.timeline import Timeline
from fxwidgets.passes.wrapping import SeamPatcher
from fxwidgets.records.passes import PassLog


class Recorder:
    """Records passes into one log, over any number of ``recording`` blocks.

    Args:
        runnable: Also keep a copy of each graph that can be run, for ``graphs``.
        on_change: Called with the log so far, whenever an outermost pass ends.
        clock: The clock that times passes.
    """

    def __init__(
        self,
        diagnostics: DiagnosticLog,
        pipelines: Sequence[Pipeline] = (),
        *,
        runnable: bool = False,
        on_change: Callable[[PassLog], None] | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._pipelines = pipelines
        self._diagnostics = diagnostics
        self._patched = False
        formats = formats_of(pipelines)
        self.timeline = Timeline(diagnostics, formats, runnable, on_change, clock)

    @property
    def log(self) -> PassLog:
        """A copy of the log so far, which later passes do not change."""
        return PassLog(tuple(self.timeline.records))

    def graphs(self, index: int) -> tuple[Any, Any]:
        """Runnable copies of the graphs before and after ``log[index]``.

        Each shares the original's weights. It is ``None`` before tracing, in a format
        that cannot be copied, and unless the recorder is ``runnable``.
        """
        step = self.timeline.steps[index]
        return step.before.runnable, step.latest.runnable

    @contextmanager
    def recording(self, group: int = 0) -> Iterator[None]:
        """Add the passes that run in the block to the log, as those of ``group``."""
        outer = self.timeline.group, self._patched
        try:
            with patch_scope(), ExitStack() as settings:
                if not self._patched:
                    self._install(settings)
                self.timeline.group, self._patched = group, True
                yield
        finally:
            self.timeline.group, self._patched = outer

    def _install(self, settings: ExitStack) -> None:
        patcher = SeamPatcher(self.timeline)
        for pipeline in self._pipelines:
            if pipeline.if_imported and pipeline.requires not in sys.modules:
                continue
            if pipeline.requires and find_spec(pipeline.requires) is None:
                continue
            for seam in pipeline.seams:
                with self._optional(f"{seam.module}.{seam.path}"):
                    patcher.install(seam)
            with self._optional(f"settings for the pipeline {pipeline.name!r}"):
                settings.enter_context(pipeline.settings())

    @contextmanager
    def _optional(self, seam: str) -> Iterator[None]:
        try:
            yield
        except (ImportError, AttributeError) as error:
            self._diagnostics.add(
                "missing-seam",
                logging.WARNING,
                f"This installation has no {seam} ({summary(error)}), so the passes "
                "behind it are not listed one by one.",
            )
