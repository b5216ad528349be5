"""Recording the passes of whatever pipelines run."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from fxwidgets.compat.pass_seams import NEEDS, SEAMS, inductor_caches_off
from fxwidgets.compat.patching import patch_scope
from fxwidgets.diagnostics import DiagnosticLog, summary
from fxwidgets.passes.timeline import Timeline
from fxwidgets.passes.wrapping import Wrapping
from fxwidgets.records.passes import PassLog

PIPELINES = tuple(SEAMS)


@contextmanager
def record_passes(*, pipelines: Iterable[str] = PIPELINES) -> Iterator[PassLog]:
    """Record each pass that runs in the block, and what it did to the graph.

    The log grows as each outermost pass ends, and is whole even if the block raises.

    Args:
        pipelines: Which to watch, of ``"export"``, ``"onnx"``, ``"torchscript"``,
            ``"inductor"`` and ``"pass_manager"``. Watching one imports it.

    >>> import torch
    >>> program = torch.export.export(torch.nn.Linear(4, 2), (torch.ones(3, 4),))
    >>> with record_passes(pipelines=["export"]) as log:
    ...     _ = program.run_decompositions()
    >>> log[0].name, log[0].diff.summary()
    ('_decompose_exported_program', '2 added, 1 removed, 1 changed')
    """
    log = PassLog()

    def update(grown: PassLog) -> None:
        log.records, log.diagnostics = grown.records, diagnostics.result()

    diagnostics = DiagnosticLog()
    recorder = Recorder(diagnostics, on_change=update, pipelines=pipelines)
    try:
        with recorder.recording():
            yield log
    finally:
        update(recorder.log)


class Recorder:
    """Records passes into one log, over any number of ``recording`` blocks.

    Args:
        runnable: Also keep a copy of each graph that can be run, for ``graphs``.
        on_change: Called with the log so far, whenever an outermost pass ends.
        clock: What passes are timed by.
    """

    def __init__(
        self,
        diagnostics: DiagnosticLog,
        *,
        runnable: bool = False,
        on_change: Callable[[PassLog], None] | None = None,
        pipelines: Iterable[str] = PIPELINES,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._pipelines = (pipelines,) if isinstance(pipelines, str) else (*pipelines,)
        if unknown := [name for name in self._pipelines if name not in SEAMS]:
            raise ValueError(
                f"There is no pipeline {unknown[0]!r}. Choose from "
                f"{', '.join(map(repr, PIPELINES))}."
            )
        self._diagnostics = diagnostics
        self._on_change = on_change
        self._patched = False
        self.timeline = Timeline(
            diagnostics, runnable=runnable, on_change=self._changed, clock=clock
        )

    @property
    def log(self) -> PassLog:
        """The passes so far. It does not change as more are recorded."""
        return PassLog(tuple(self.timeline.records))

    def graphs(self, index: int) -> tuple[Any, Any]:
        """Runnable copies of the graphs before and after ``log[index]``.

        Each is a graph module or an ``ir.Model`` that shares its weights, or ``None``:
        before a trace, in TorchScript, and unless the recorder is ``runnable``.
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
        wrapping = Wrapping(self.timeline)
        for pipeline in dict.fromkeys(self._pipelines):
            if pipeline in NEEDS and find_spec(NEEDS[pipeline]) is None:
                continue
            for seam in SEAMS[pipeline]:
                with self._optional(f"{seam.module}.{seam.path}"):
                    wrapping.install(seam)
            if pipeline == "inductor":
                with self._optional("switch for Inductor's caches"):
                    settings.enter_context(inductor_caches_off())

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

    def _changed(self) -> None:
        if self._on_change is not None:
            self._on_change(self.log)
