"""Making one export, and its result."""

from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace

import torch
from torch.fx import GraphModule

from fxwidgets.checking.bounds import with_bounds
from fxwidgets.checking.calling import keep_changes
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.observer import ExportObserver
from fxwidgets.checking.programs import Program
from fxwidgets.checking.recovery import Recovery
from fxwidgets.checking.request import ExportRequest, ModulePlan
from fxwidgets.checking.target import ContractError, Target
from fxwidgets.compat.errors import causes
from fxwidgets.compat.symbols import size_oblivious
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.eager import interrupts
from fxwidgets.eager.runner import Checkpoint
from fxwidgets.eager.shape_specs import small_axes, widened
from fxwidgets.passes.recorder import Recorder
from fxwidgets.passes.runner import apply_passes
from fxwidgets.quantization.steps import Quantization
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.report import Outcome
from fxwidgets.values.comparing import worst


@dataclass
class ExportResult:
    """The outcome of one export, and of its check against eager.

    Attributes:
        failed_set: The input set that the program failed or differed most on.
        notes: What was not compared, and why.
        pass_culprits: The user's passes that are at fault.
        plan: The part of the model that was exported.
        executed: The modules whose own code ran, if it was exported through a harness.
        with_module_values: The export that showed a mismatch which the outputs hide.
        recovery: What the export found after its first error, if it carried on.
        quantization: How far that got, if it was begun.
        stage: The earlier stage of the target that made it, if one did.
    """

    request: ExportRequest
    observer: ExportObserver
    outcome: Outcome = Outcome.OK
    program: Program | None = None
    error: Exception | None = None
    failed_set: int | None = None
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pass_culprits: list[Culprit] = field(default_factory=list)
    plan: ModulePlan = field(default_factory=ModulePlan)
    executed: set[str] | None = None
    with_module_values: "ExportResult | None" = None
    recovery: Recovery | None = None
    quantization: Quantization | None = None
    stage: Target | None = None

    @property
    def failed(self) -> bool:
        return self.outcome != Outcome.OK

    @property
    def compared(self) -> bool:
        """Whether results were compared, and that could have shown a fault."""
        return any(self.failed or d.informative for d in self.differences)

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
    request: ExportRequest,
    recorder: Recorder | None = None,
    group: int = 0,
) -> ExportResult:
    """Make the program. The ``recorder`` gets the passes, as those of ``group``.

    With ``request.recovers`` the outcome is the same, and a failure may come with a
    ``recovery``.
    """
    recorded = len(recorder.log) if recorder else 0
    was_bounded = context.target.needs_bounds()
    result = _export(context, request, recorder, group)
    if context.target.needs_bounds() and not was_bounded and request.dynamic_shapes:
        if recorder:
            recorder.timeline.truncate(recorded)
        result = _export(context, request, recorder, group)
    recovery = result.recovery
    if recovery is None or not recovery.caught:
        return replace(result, recovery=None)
    interrupts.stop_if_asked(result.error)
    if not recovery.fails_the_model():
        if recorder:
            recorder.timeline.truncate(recorded)
        return _export(context, replace(request, recovers=False), recorder, group)
    # The exporter may have tried again in another way, and got further.
    is_cause = result.error and recovery.caught[0].error in causes(result.error)
    return result if is_cause else replace(result, recovery=None)


def _export(
    context: RunContext, request: ExportRequest, recorder: Recorder | None, group: int
) -> ExportResult:
    if context.may_write_weights:
        context.runner.state.writes.back_up()
    with context.patched():
        plain = replace(_widened(context, request), recovers=False)
        if context.target.needs_bounds():
            plain = with_bounds(plain)
        result = ExportResult(plain, ExportObserver(context.paths))
        if request.recovers:
            timeline = recorder.timeline if recorder else None
            result.recovery = Recovery(context, plain, result.observer, timeline)
        try:
            with context.runner.resumed(Checkpoint()) as save:
                with request.call_context():
                    program = _program(context, result, recorder, group)
                keep_changes(context, program, save())
            if request.verify and result.observer.captured:
                request.verify(result.observer.captured)
            result.program = program
        except ContractError:
            raise
        except Exception as error:
            result.outcome, result.error = Outcome.EXPORT_FAILED, error
    return result


def _program(
    context: RunContext, result: ExportResult, recorder: Recorder | None, group: int
) -> Program:
    request, runner, options = result.request, context.runner, context.options

    def run(target: Target, *, observe_calls: bool) -> Program:
        calls = observe_calls and target.capture.runs_forward
        recording = recorder.recording(group) if recorder else nullcontext()
        recovery = result.recovery if calls else None
        inner = recovery.around if recovery else None
        recovering = recovery.active() if recovery else nullcontext()
        with result.observer.observing(calls=calls, inner=inner), recovering, recording:
            return target.export(request)

    with ExitStack() as stack:
        if any(small_axes(request.sample, request.axes)):
            stack.enter_context(size_oblivious())
        if runner.weightless:
            stack.enter_context(runner.weightless.default_device())
        if context.target.capture.guards_grad_mode:  # Or the check would recompile.
            stack.enter_context(torch.set_grad_enabled(runner.needs_grad))
        if options.rewrites_graph:
            graph = run(context.graph_target, observe_calls=True).raw.module()
            graph = _rewritten(context, result, graph, recorder, group)
            request = replace(request, module=graph)
        return run(context.target, observe_calls=not options.rewrites_graph)


def _rewritten(
    context: RunContext,
    result: ExportResult,
    graph: GraphModule,
    recorder: Recorder | None,
    group: int,
) -> GraphModule:
    """The graph after the user's passes, and then after quantisation."""
    options, input_sets = context.options, result.request.input_sets
    recorder = recorder or context.recorder()
    if options.passes:
        applied = apply_passes(
            graph,
            options.passes,
            input_sets if options.check and context.has_data else {},
            recorder,
            context.tolerance,
            context.diagnostics,
            group,
        )
        graph, result.pass_culprits = applied.graph_module, [*applied.culprits]
    if recipe := options.recipe:
        result.quantization = steps = Quantization()
        with recorder.recording(group):
            calls, timeline = input_sets.values(), recorder.timeline
            graph = steps.run(graph, recipe, context.runner, calls, timeline)
    return graph


def _widened(context: RunContext, request: ExportRequest) -> ExportRequest:
    """Grow the example's dynamic sizes of 0 or 1, if the model still runs then."""
    example = request.example_inputs
    if any(small_axes(example, request.axes)):
        with suppress(Exception), context.runner.fresh(), request.call_context():
            wide = widened(example, request.axes, [*request.input_sets.values()])
            context.runner.call(request.module, wide.copy())
            return replace(request, widened=wide)
    return request
