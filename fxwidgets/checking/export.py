"""Making one export, and what is known of it."""

from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest, Scene
from fxwidgets.checking.target import ContractError, Target
from fxwidgets.checking.witness import Witness
from fxwidgets.compat.symbols import size_one_is_ordinary
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.passes.recorder import Recorder
from fxwidgets.passes.runner import apply_passes
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.report import Outcome
from fxwidgets.tracing.shape_specs import small_axes, widened
from fxwidgets.values.comparing import worst


@dataclass
class Attempt:
    """How a trial went.

    Attributes:
        failed_set: The input set that the program failed or differed most on.
        notes: What was not compared, and why.
        pass_culprits: Those among the user's own passes.
        scene: The part of the model that was exported.
        executed: The modules whose own code ran, if it was exported through a harness.
    """

    trial: ExportRequest
    witness: Witness
    outcome: Outcome = Outcome.OK
    program: Program | None = None
    error: Exception | None = None
    failed_set: int | None = None
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pass_culprits: list[Culprit] = field(default_factory=list)
    scene: Scene = field(default_factory=Scene)
    executed: set[str] | None = None

    @property
    def failed(self) -> bool:
        return self.outcome != Outcome.OK

    @property
    def failure(self) -> str | None:
        """What went wrong, in one line."""
        where = "" if self.failed_set is None else f"On input set {self.failed_set}, "
        if self.error is not None:
            return where + summary(root_cause(self.error))
        largest = worst(self.differences)
        return f"{where}{largest}." if largest and not largest.close else None


def export(
    context: RunContext,
    trial: ExportRequest,
    recorder: Recorder | None = None,
    group: int = 0,
) -> Attempt:
    """Make the program. The ``recorder`` gets the passes, as those of ``group``."""
    with context.patched():
        done = Attempt(_widened(context, trial), Witness(context.paths))
        try:
            with context.specimen.fresh(), trial.setting():
                done.program = _program(context, done, recorder, group)
        except ContractError:
            raise
        except Exception as error:
            done.outcome, done.error = Outcome.EXPORT_FAILED, error
    return done


def _program(
    context: RunContext, done: Attempt, recorder: Recorder | None, group: int
) -> Program:
    trial, specimen = done.trial, context.specimen

    def run(target: Target, request: ExportRequest, *, observe_calls: bool) -> Program:
        with (
            done.witness.watching(calls=observe_calls and target.capture.runs_forward),
            recorder.recording(group) if recorder else nullcontext(),
        ):
            return target.export(request)

    with ExitStack() as stack:
        if any(small_axes(trial.sample, trial.axes)):
            stack.enter_context(size_one_is_ordinary())
        if specimen.weightless:
            stack.enter_context(specimen.weightless.placing())
        if (
            context.target.capture.guards_grad_mode
        ):  # Or the checks would compile again.
            stack.enter_context(torch.set_grad_enabled(specimen.needs_grad))
        if context.options.passes:
            captured = run(context.graph_target, trial, observe_calls=True).raw
            module = _apply_passes(context, done, captured, recorder, group)
            trial = replace(trial, module=module)
        return run(context.target, trial, observe_calls=not context.options.passes)


def _widened(context: RunContext, trial: ExportRequest) -> ExportRequest:
    """The request with no dynamic size of its sample below 2, if the model runs so."""
    example = trial.input_sets[trial.example]
    if any(small_axes(example, trial.axes)):
        with suppress(Exception), context.specimen.fresh(), trial.setting():
            wide = widened(example, trial.axes, [*trial.input_sets.values()])
            context.specimen.call(trial.module, wide.copy())
            return replace(trial, widened=wide)
    return trial


def _apply_passes(
    context: RunContext,
    done: Attempt,
    captured: Any,
    recorder: Recorder | None,
    group: int,
) -> nn.Module:
    can_run = context.options.check and not context.specimen.weightless
    applied = apply_passes(
        captured.module(),
        context.options.passes,
        done.trial.input_sets if can_run else {},
        recorder or context.recorder(),
        context.tolerance,
        context.diagnostics,
        group,
    )
    done.pass_culprits = [*applied.culprits]
    return applied.graph_module
