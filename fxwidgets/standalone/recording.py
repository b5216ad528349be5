"""``record_passes`` and ``diff_graphs``, for the graphs of any target."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.passes.pipelines import Pipeline, formats_of
from fxwidgets.passes.recorder import Recorder
from fxwidgets.passes.snapshots import snapshot
from fxwidgets.records.diffing.matching import diff_snapshots
from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.passes import PassLog
from fxwidgets.targets import registry

PIPELINES = tuple(p.name for p in registry.pipelines().values() if not p.if_imported)


@contextmanager
def record_passes(*, pipelines: Iterable[str] = PIPELINES) -> Iterator[PassLog]:
    """Record each pass that runs in the block, and what it did to the graph.

    The log grows as each outermost pass ends, and is complete even if the block raises.

    Args:
        pipelines: Which to watch, of ``"export"``, ``"onnx"``, ``"torchscript"``,
            ``"inductor"``, ``"pass_manager"`` and, not by default, ``"executorch"``.
            Watching one imports it.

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
    recorder = Recorder(diagnostics, _named(pipelines), on_change=update)
    try:
        with recorder.recording():
            yield log
    finally:
        update(recorder.log)


def diff_graphs(before: object, after: object) -> GraphDiff:
    """Compare two graphs node by node. Renaming is no change.

    Each may be an FX graph, a graph module, an exported program, an ONNX program or
    model, or the ``before`` or ``after`` of a recorded pass.

    >>> import torch
    >>> program = torch.export.export(torch.nn.Linear(4, 2), (torch.ones(3, 4),))
    >>> diff = diff_graphs(program, program.run_decompositions())
    >>> [node.target for node in diff.removed]
    ['aten.linear.default']
    >>> [node.target for node in diff.added]
    ['aten.permute.default', 'aten.addmm.default']
    """
    formats = formats_of(registry.pipelines().values())
    old, new = snapshot(before, None, formats), snapshot(after, None, formats)
    return diff_snapshots(old, new)


def _named(names: Iterable[str]) -> list[Pipeline]:
    known = registry.pipelines()
    wanted = dict.fromkeys([names] if isinstance(names, str) else names)
    if unknown := [name for name in wanted if name not in known]:
        raise ValueError(
            f"There is no pipeline {unknown[0]!r}. Choose from "
            f"{', '.join(map(repr, known))}."
        )
    return [replace(known[name], if_imported=False) for name in wanted]
