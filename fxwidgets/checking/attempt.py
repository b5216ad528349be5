"""One export: make the program, run it on every input set, compare it with eager."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import nn

from fxwidgets.checking import patches, results
from fxwidgets.checking.guards import Guards
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.results import Result
from fxwidgets.checking.target import ContractError, Target
from fxwidgets.checking.witness import Witness
from fxwidgets.compat.errors import is_compile_error
from fxwidgets.compat.symbols import size_one_is_ordinary
from fxwidgets.diagnostics import DiagnosticLog, root_cause, summary
from fxwidgets.passes.pipelines import around_export
from fxwidgets.passes.recorder import Recorder
from fxwidgets.passes.runner import apply_passes
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.differences import Difference
from fxwidgets.records.report import Outcome
from fxwidgets.tracing.shape_specs import small_axes, widened
from fxwidgets.tracing.specimen import Specimen
from fxwidgets.values.comparing import Tolerance, worst
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied


@dataclass(frozen=True)
class Rig:
    """The model, and how every export in a run is made and checked.

    Attributes:
        graph_target: The ``torch.export`` target that captures the model for the user's
            passes and for the node search.
        is_stateful: Whether a call of the model changes what the next one gives.
    """

    specimen: Specimen
    target: Target
    graph_target: Target
    patches: Sequence[patches.Patch]
    passes: Sequence[Any]
    check: bool
    tolerance: Tolerance
    memory_budget: int
    diagnostics: DiagnosticLog
    is_stateful: bool

    def recorder(self, **options: Any) -> Recorder:
        """A new recorder for the exporter's passes."""
        return Recorder(
            self.diagnostics, around_export(self.target.pipelines), **options
        )


@dataclass
class Attempt:
    """How a trial went.

    Attributes:
        failed_set: The input set that the program failed or differed most on.
        notes: What was not compared, and why.
        pass_culprits: Those among the user's own passes.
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

    @property
    def failure(self) -> str | None:
        """What went wrong, in one line."""
        where = "" if self.failed_set is None else f"On input set {self.failed_set}, "
        if self.error is not None:
            return where + summary(root_cause(self.error))
        largest = worst(self.differences)
        return f"{where}{largest}." if largest and not largest.close else None


def attempt(
    rig: Rig, trial: ExportRequest, recorder: Recorder | None = None, group: int = 0
) -> Attempt:
    """Export, run and compare. The ``recorder`` gets the passes of the export."""
    done = Attempt(trial, Witness(rig.specimen.paths))
    with patches.active(rig.patches):
        done.trial = _widened(rig, trial)
        try:
            with rig.specimen.fresh(), trial.setting():
                done.program = _export(rig, done, recorder, group)
        except ContractError:
            raise
        except Exception as error:
            done.outcome, done.error = Outcome.EXPORT_FAILED, error
            return done
    check(rig, done)
    if done.pass_culprits and (done.outcome == Outcome.OK or _pass_raised(done)):
        done.outcome = Outcome.EXPORT_FAILED if _pass_raised(done) else Outcome.MISMATCH
    return done


def check(rig: Rig, done: Attempt) -> None:
    """Run ``done.program`` on every input set, and note in ``done`` how that goes."""
    assert done.program is not None
    if not rig.check:
        done.notes.append("The program was not run, because of `check=False`.")
    elif rig.specimen.weightless:
        done.notes.append("The model has no weights, so the program was not run.")
        _check_sizes(rig, done, done.program)
    else:
        _run_and_compare(rig, done, done.program)


def _export(rig: Rig, done: Attempt, recorder: Recorder | None, group: int) -> Program:
    trial, specimen = done.trial, rig.specimen

    def export(
        target: Target, request: ExportRequest, *, observe_calls: bool
    ) -> Program:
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
        if rig.target.capture.guards_grad_mode:  # Or the checks would compile again.
            stack.enter_context(torch.set_grad_enabled(specimen.needs_grad))
        if rig.passes:
            captured = export(rig.graph_target, trial, observe_calls=True).raw
            module = _apply_passes(rig, done, captured, recorder, group)
            trial = replace(trial, module=module)
        return export(rig.target, trial, observe_calls=not rig.passes)


def _widened(rig: Rig, trial: ExportRequest) -> ExportRequest:
    """The request with no dynamic size of its sample below 2, if the model runs so."""
    example = trial.input_sets[trial.example]
    if any(small_axes(example, trial.axes)):
        with suppress(Exception), rig.specimen.fresh(), trial.setting():
            wide = widened(example, trial.axes, [*trial.input_sets.values()])
            rig.specimen.call(trial.module, wide.copy())
            return replace(trial, widened=wide)
    return trial


def _check_sizes(rig: Rig, done: Attempt, program: Program) -> None:
    """With no weights, see at least whether the program accepts each input set."""
    guards = Guards(done.trial, done.witness)
    for index, input_set in done.trial.input_sets.items():
        broken = guards.broken([index])
        if broken and program.is_eager:
            try:
                with rig.specimen.fresh(), done.trial.setting(), program.load() as call:
                    rig.specimen.call(call, input_set.copy())
            except AssertionError as error:
                done.outcome, done.error = Outcome.RUN_FAILED, error
                done.failed_set = index
                return
        elif broken and broken[0].is_direct:
            done.notes.append(
                f"Input set {index} breaks what the export assumed at "
                f"{broken[0].place.location}, so its results may be wrong."
            )


def _apply_passes(
    rig: Rig, done: Attempt, captured: Any, recorder: Recorder | None, group: int
) -> nn.Module:
    can_run = rig.check and not rig.specimen.weightless
    applied = apply_passes(
        captured.module(),
        rig.passes,
        done.trial.input_sets if can_run else {},
        recorder or rig.recorder(),
        rig.tolerance,
        rig.diagnostics,
        group,
    )
    done.pass_culprits = [*applied.culprits]
    return applied.graph_module


def _pass_raised(done: Attempt) -> bool:
    return any(culprit.difference is None for culprit in done.pass_culprits)


def _run_and_compare(rig: Rig, done: Attempt, program: Program) -> None:
    specimen, trial = rig.specimen, done.trial
    can_compare = program.is_eager or not specimen.draws_randomly
    if not can_compare:
        done.notes.append(
            "The model draws random numbers, which this program draws in another way. "
            "If it is in training mode, call `model.eval()`."
        )
    expected: Iterable[Result] = _eager_results(rig, trial)
    if rig.is_stateful or rig.patches:  # Then the two cannot take turns.
        expected = [Result(copied(r.output), r.arguments) for r in expected]
    with ExitStack() as stack:
        for context in (patches.active(rig.patches), specimen.fresh(), trial.setting()):
            stack.enter_context(context)
        try:
            call = stack.enter_context(program.load())
        except Exception as error:
            done.outcome, done.error = Outcome.RUN_FAILED, error
            return
        for index, eager in zip(_order(rig, trial), expected, strict=True):
            arguments = trial.input_sets[index].copy()
            try:
                output = specimen.call(call, arguments, eager=program.is_eager)
            except Exception as error:
                failed = Outcome.EXPORT_FAILED if is_compile_error(error) else None
                done.outcome = failed or Outcome.RUN_FAILED
                done.error, done.failed_set = error, index
                return
            if can_compare:
                _compare(rig, done, index, eager, Result(output, arguments))
    largest = worst(done.differences)
    if largest and not largest.close:
        done.outcome, done.failed_set = Outcome.MISMATCH, largest.input_set


def _order(rig: Rig, trial: ExportRequest) -> list[int]:
    """The input sets to run. It takes a second call to show that state is frozen."""
    indices = [*trial.input_sets]
    return indices * 2 if rig.is_stateful and len(indices) == 1 else indices


def _eager_results(rig: Rig, trial: ExportRequest) -> Iterator[Result]:
    def result(input_set: InputSet) -> Result:
        arguments = input_set.copy()
        with trial.setting(), trial.guise():
            return Result(rig.specimen.call(trial.module, arguments), arguments)

    input_sets = [trial.eager_input_sets[i] for i in _order(rig, trial)]
    with rig.specimen.fresh() if rig.is_stateful or rig.patches else nullcontext():
        yield from map(result, input_sets)


def _compare(
    rig: Rig, done: Attempt, index: int, eager: Result, actual: Result
) -> None:
    trial, tolerance = done.trial, rig.tolerance
    done.differences += results.output_differences(
        eager.output, actual.output, tolerance, index
    )
    named = partial(results.named_inputs, trial.module)
    given = trial.eager_input_sets[index]
    written = results.written_inputs(named, given, eager)
    program = done.program
    if program and not program.keeps_input_writes:
        done.notes += [
            f"The model writes to its input `{name}`, which {program.title} cannot do."
            for name in islice(written, 1)
        ]
    else:
        after = named(actual.arguments)
        done.differences += results.write_differences(written, after, tolerance, index)
