"""Running an exported program on every input set, and comparing it with eager."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import islice

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.export import Attempt, export
from fxwidgets.checking.guards import Guards
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat.errors import is_compile_error
from fxwidgets.records.report import Outcome
from fxwidgets.values.comparing import worst
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied
from fxwidgets.values.results import (
    CallResult,
    named_inputs,
    output_differences,
    write_differences,
    written_inputs,
)


def export_and_check(context: RunContext, trial: ExportRequest) -> Attempt:
    done = export(context, trial)
    check(context, done)
    return done


def check(context: RunContext, done: Attempt) -> None:
    """Run the program, if the export gave one, and set the result's outcome."""
    if done.program is None:
        return
    if not context.options.check:
        done.notes.append("The program was not run, because of `check=False`.")
    elif not context.has_data:
        done.notes.append("The model has no weights, so the program was not run.")
        _check_sizes(context, done, done.program)
    else:
        _run_and_compare(context, done, done.program)
    if any(found.difference is None for found in done.pass_culprits):  # It raised.
        done.outcome = Outcome.EXPORT_FAILED
    elif done.pass_culprits and not done.failed:
        done.outcome = Outcome.MISMATCH


def _check_sizes(context: RunContext, done: Attempt, program: Program) -> None:
    """With no weights, see at least whether the program accepts each input set."""
    guards = Guards(done.trial, done.witness)
    for index, input_set in done.trial.input_sets.items():
        broken = guards.broken([index])
        if broken and program.is_eager:
            try:
                with (
                    context.specimen.fresh(),
                    done.trial.setting(),
                    program.load() as call,
                ):
                    context.specimen.call(call, input_set.copy())
            except AssertionError as error:
                done.outcome, done.error = Outcome.RUN_FAILED, error
                done.failed_set = index
                return
        elif broken and broken[0].is_direct:
            done.notes.append(
                f"Input set {index} breaks what the export assumed at "
                f"{broken[0].place.location}, so its results may be wrong."
            )


def _run_and_compare(context: RunContext, done: Attempt, program: Program) -> None:
    specimen, trial = context.specimen, done.trial
    can_compare = program.is_eager or not specimen.draws_randomly
    if not can_compare:
        done.notes.append(
            "The model draws random numbers, which this program draws in another way. "
            "If it is in training mode, call `model.eval()`."
        )
    expected: Iterable[CallResult] = _eager_results(context, trial)
    if (
        context.eager_run.is_stateful or context.options.patches
    ):  # Then the two cannot take turns.
        expected = [CallResult(copied(r.output), r.arguments) for r in expected]
    with context.patched(), specimen.fresh(), trial.setting(), ExitStack() as stack:
        try:
            call = stack.enter_context(program.load())
        except Exception as error:
            done.outcome, done.error = Outcome.RUN_FAILED, error
            return
        for index, eager in zip(_order(context, trial), expected, strict=True):
            arguments = trial.input_sets[index].copy()
            try:
                output = specimen.call(call, arguments, eager=program.is_eager)
            except Exception as error:
                failed = Outcome.EXPORT_FAILED if is_compile_error(error) else None
                done.outcome = failed or Outcome.RUN_FAILED
                done.error, done.failed_set = error, index
                return
            if can_compare:
                _compare(context, done, index, eager, CallResult(output, arguments))
    largest = worst(done.differences)
    if largest and not largest.close:
        done.outcome, done.failed_set = Outcome.MISMATCH, largest.input_set


def _order(context: RunContext, trial: ExportRequest) -> list[int]:
    """The input sets to run. It takes a second call to show that state is frozen."""
    indices = [*trial.input_sets]
    return (
        indices * 2 if context.eager_run.is_stateful and len(indices) == 1 else indices
    )


def _eager_results(context: RunContext, trial: ExportRequest) -> Iterator[CallResult]:
    def result(input_set: InputSet) -> CallResult:
        arguments = input_set.copy()
        with trial.setting(), trial.guise():
            return CallResult(context.specimen.call(trial.module, arguments), arguments)

    input_sets = [trial.eager_input_sets[i] for i in _order(context, trial)]
    with (
        context.specimen.fresh()
        if context.eager_run.is_stateful or context.options.patches
        else nullcontext()
    ):
        yield from map(result, input_sets)


def _compare(
    context: RunContext,
    done: Attempt,
    index: int,
    eager: CallResult,
    actual: CallResult,
) -> None:
    trial, tolerance = done.trial, context.tolerance
    done.differences += output_differences(
        eager.output, actual.output, tolerance, index
    )
    named = partial(named_inputs, trial.module)
    given = trial.eager_input_sets[index]
    written = written_inputs(named, given, eager)
    program = done.program
    if program and not program.keeps_input_writes:
        done.notes += [
            f"The model writes to its input `{name}`, which {program.title} cannot do."
            for name in islice(written, 1)
        ]
    else:
        after = named(actual.arguments)
        done.differences += write_differences(written, after, tolerance, index)
