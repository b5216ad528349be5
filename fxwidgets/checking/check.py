"""Running an exported program on every input set, and comparing it with eager."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from fxwidgets.checking.agreement import CallPair, compare_calls
from fxwidgets.checking.calling import LoadedProgram, call_eagerly
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import ExportResult, export
from fxwidgets.checking.guards import Guards
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat.errors import is_compile_error
from fxwidgets.diagnostics import summary
from fxwidgets.eager.runner import Checkpoint
from fxwidgets.records.notation import counted
from fxwidgets.records.report import Outcome
from fxwidgets.values.comparing import worst
from fxwidgets.values.nested import has_data, size_in_bytes, tensors_in
from fxwidgets.values.results import CallResult

MAX_BATCH_BYTES = 1 << 23


def export_and_check(context: RunContext, request: ExportRequest) -> ExportResult:
    result = export(context, request)
    check(context, result)
    return result


def export_and_check_with(
    context: RunContext, request: ExportRequest, options: Mapping[str, object]
) -> ExportResult:
    """The same, with further ``exporter_kwargs``."""
    target = context.target.with_options({**context.target.options, **options})
    return export_and_check(replace(context, target=target), request)


def check(context: RunContext, result: ExportResult) -> None:
    """Run the program, if the export gave one, and set the result's outcome."""
    if result.program is not None:
        with LoadedProgram(context, result.request, result.program) as loaded:
            check_loaded(context, result, loaded)


def check_loaded(
    context: RunContext, result: ExportResult, loaded: LoadedProgram
) -> None:
    """As ``check``, for a caller that goes on to use the loaded program."""
    if not context.options.check:
        result.notes.append("The program was not run, because of `check=False`.")
    elif not context.has_data:
        result.notes.append("The model has no weights, so the program was not run.")
        _check_sizes(context, result, loaded.program)
    else:
        _run_and_compare(context, result, loaded)
    names = loaded.program.changed_weights
    if context.fixes:  # One may add tensors, and says so itself.
        names = [name for name in names if name in context.runner.weights]
    if names:
        result.notes.append(_changed_weights_note(names))
    if any(found.difference is None for found in result.pass_culprits):  # It raised.
        result.outcome = Outcome.EXPORT_FAILED
    elif result.pass_culprits and not result.failed:
        result.outcome = Outcome.MISMATCH


def _check_sizes(context: RunContext, result: ExportResult, program: Program) -> None:
    """With no weights, check at least that each input set satisfies the guards."""
    runner, request, guards = context.runner, result.request, Guards(result)
    for index, input_set in request.input_sets.items():
        broken = guards.broken(index)
        if broken and program.is_eager:
            try:
                with runner.fresh(), request.call_context(), program.load() as call:
                    runner.call(call, input_set.copy())
            except AssertionError as error:
                result.outcome, result.error = Outcome.RUN_FAILED, error
                result.failed_set = index
                return
        elif broken and broken[0].is_direct:
            result.notes.append(
                f"Input set {index} breaks what the export assumed at "
                f"{broken[0].place.location}, so its results may be wrong."
            )


def _run_and_compare(
    context: RunContext, result: ExportResult, loaded: LoadedProgram
) -> None:
    runner, request, program = context.runner, result.request, loaded.program
    can_compare = program.is_eager or not runner.draws_randomly
    if not can_compare:
        result.notes.append(
            "The model draws random numbers, which this program draws in another way. "
            "If it is in training mode, call `model.eval()`."
        )
    order = [*request.input_sets]
    if context.eager_run.is_stateful and len(order) == 1:
        order *= 2  # It takes a second call to show that the export froze the state.
    checkpoint, pending = Checkpoint(), deque(order)
    while pending:
        is_later = len(pending) < len(order)
        expected = _eager_results(context, result, pending, checkpoint)
        actual = _program_results(result, loaded, [i for i, _ in expected], is_later)
        # Comparing may run the model, so it waits until the program's state is undone.
        for (index, eager), own in zip(expected, actual, strict=False):
            if can_compare and eager is not None:
                pair = CallPair(index, request.eager_input_sets[index], eager, own)
                differences, notes = compare_calls(context, request, program, pair)
                result.differences += differences
                result.notes += notes
        if result.failed:
            return
        expected.clear()
        actual.clear()
    largest = worst(result.differences)
    if largest and not largest.close:
        result.outcome, result.failed_set = Outcome.MISMATCH, largest.input_set


def _eager_results(
    context: RunContext,
    result: ExportResult,
    pending: deque[int],
    checkpoint: Checkpoint,
) -> list[tuple[int, CallResult | None]]:
    """Take input sets from ``pending`` and run the model, until a batch is full.

    The model and the program share their state, so they take turns in batches.
    """
    request, batch = result.request, list[tuple[int, CallResult | None]]()
    room = min(context.options.memory_budget // 4, MAX_BATCH_BYTES)
    with context.runner.resumed(checkpoint) as save:
        while pending and (room > 0 or not batch):
            index, eager = pending.popleft(), None
            try:
                eager = call_eagerly(context, request, request.eager_input_sets[index])
                room -= size_in_bytes((eager.output, eager.arguments))
            except Exception as error:
                result.notes.append(
                    f"Input set {index} was not compared, since the model raised on it "
                    f"when it was run again: {summary(error)}"
                )
            batch.append((index, eager))
        if pending:
            save()
    return batch


def _program_results(
    result: ExportResult, loaded: LoadedProgram, indices: list[int], resume: bool
) -> list[CallResult]:
    """The program's results, up to a failure, which becomes the outcome."""
    batch: list[CallResult] = []
    with ExitStack() as stack:
        try:
            call = stack.enter_context(loaded.running(resume=resume))
        except Exception as error:
            result.outcome, result.error = Outcome.RUN_FAILED, error
            return batch
        for index in indices:
            try:
                batch.append(_with_data(call(result.request.input_sets[index])))
            except Exception as error:
                failed = Outcome.EXPORT_FAILED if is_compile_error(error) else None
                result.outcome = failed or Outcome.RUN_FAILED
                result.error, result.failed_set = error, index
                break
    return batch


def _with_data(result: CallResult) -> CallResult:
    if not all(map(has_data, tensors_in(result.output))):
        raise RuntimeError("The program returns a fake tensor, left over from tracing.")
    return result


def _changed_weights_note(names: Sequence[str]) -> str:
    others = f" and {counted(len(names) - 1, 'other tensor')}" if names[1:] else ""
    return (
        f"The export changed the model's `{names[0]}`{others}. The model has been "
        "restored, and is the reference. The program keeps the changes."
    )
