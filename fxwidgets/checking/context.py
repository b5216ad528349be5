"""What every export of a run shares."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from fxwidgets.checking import patches
from fxwidgets.checking.options import Options
from fxwidgets.checking.target import Target
from fxwidgets.compat.pytrees import CACHE_SETUP, is_cache, register_caches
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.eager.declarations import groups_under
from fxwidgets.eager.observing import ModulePaths
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.eager.trace import EagerRun, run_eagerly
from fxwidgets.eager.tree import EagerTrace
from fxwidgets.passes.pipelines import with_export_pipelines
from fxwidgets.passes.recorder import Recorder
from fxwidgets.records.events import Listener, ignore
from fxwidgets.values.comparing import Tolerance
from fxwidgets.values.nested import objects_in

MAX_GROUPS = 16

_FLOATS = {"float16", "bfloat16", "float32"}


@dataclass(frozen=True)
class RunContext:
    """A model that has run eagerly, and how its exports are made and checked.

    Attributes:
        graph_target: The ``torch.export`` target that captures the model for the user's
            passes and for the node search.
        groups: The indices of the input sets that one program could serve. Only the
            first ``MAX_GROUPS`` are exported.
        tolerance: The user's, with the precision of what the modules returned.
        setup: The source of any set-up that the user's own export needs too.
        fixes: A repair's. Exports have them, and the reference does not.
    """

    runner: ModelRunner
    eager_run: EagerRun
    groups: list[list[int]]
    target: Target
    graph_target: Target
    options: Options
    tolerance: Tolerance
    setup: str | None
    diagnostics: DiagnosticLog
    listen: Listener
    fixes: patches.FixPatch | None = None

    @property
    def paths(self) -> ModulePaths:
        return self.runner.paths

    @property
    def modules(self) -> Mapping[str, nn.Module]:
        return self.runner.paths.modules

    @property
    def has_data(self) -> bool:
        """False for a model on the meta device, where no program can be run."""
        return self.runner.weightless is None

    @property
    def may_alter_model(self) -> bool:
        """Whether an export or its program runs code that may change the model."""
        return self.may_write_weights or bool(self.options.patches)

    @property
    def may_write_weights(self) -> bool:
        """Whether an export may, in any way, so that they must be copied first."""
        recipe = self.options.recipe
        return self.target.writes_weights or bool(recipe and not recipe.is_default)

    def as_captured(self) -> "RunContext":
        """The same run with no step between capture and the target."""
        return self.with_options(passes=(), quantizer=None)

    def with_options(self, **changes: Any) -> "RunContext":
        return replace(self, options=replace(self.options, **changes))

    @contextmanager
    def patched(self, *, fixed: bool = True) -> Iterator[patches.Rewrite]:
        """Enter the user's patches and any fixes, and yield a rewrite of input sets."""
        with (
            patches.active(self.options.patches, self.runner) as rewrite,
            self.fixes.applied() if self.fixes and fixed else nullcontext(),
        ):
            yield rewrite

    def as_fixed(self) -> AbstractContextManager[Any]:
        """A context for the eager runs that locate what remains in fixed code."""
        return self.patched() if self.fixes else nullcontext()

    def recorder(self, **settings: Any) -> Recorder:
        """A new recorder for the target's passes."""
        pipelines = with_export_pipelines(self.target.pipelines)
        return Recorder(self.diagnostics, pipelines, **settings)


def run_context(
    runner: ModelRunner,
    target: Target,
    graph_target: Target,
    options: Options,
    diagnostics: DiagnosticLog,
    listen: Listener = ignore,
) -> RunContext:
    """Run the model eagerly, and do the set-up that its export needs."""
    model, input_sets = runner.model, runner.input_sets
    run = run_eagerly(runner, flops=options.flops, for_export=True)
    names = {
        s.dtype for v in run.trace.module_calls for s in (v.outputs or {}).values()
    }
    dtypes = [getattr(torch, name) for name in names & _FLOATS]
    objects = [*run.output_objects, *objects_in([s[:] for s in input_sets[:100]])]
    needs_caches = target.capture.takes_pytrees and any(map(is_cache, objects))
    setup = CACHE_SETUP if needs_caches and register_caches(model) else None
    groups = groups_under(options.dynamic_shapes, model, input_sets)
    if not options.infers_shapes:  # Dynamic ints merge groups.
        run = replace(
            run, trace=EagerTrace(runner.paths, run.trace.module_calls, groups)
        )
    return RunContext(
        runner,
        run,
        groups,
        target,
        graph_target,
        options,
        options.tolerance.through(dtypes),
        setup,
        diagnostics,
        listen,
    )
