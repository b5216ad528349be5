"""Whether one call of a program agrees with the same call of the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import torch

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.eager.state import ModelState
from fxwidgets.records.differences import Difference
from fxwidgets.values.comparing import Named
from fxwidgets.values.informative import vacuous_among
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.results import (
    CallResult,
    named_inputs,
    named_outputs,
    output_differences,
    write_differences,
    written_inputs,
    written_name,
)
from fxwidgets.values.rounding import Compute, allowing_rounding


@dataclass(frozen=True)
class CallPair:
    """One input set, as the model takes it, and both sides' results on it."""

    index: int
    given: InputSet
    eager: CallResult
    actual: CallResult


def compare_calls(
    context: RunContext, request: ExportRequest, program: Program, pair: CallPair
) -> tuple[list[Difference], list[str]]:
    """The differences in outputs and written inputs, and notes on what is left out.

    If they differ, the model runs again to tell rounding from error. That leaves its
    state as it is, so a program that shares the state may be in use.
    """
    rerun = partial(_rerun, context, request, pair.given)
    tolerance = allowing_rounding(context.tolerance, rerun)
    if program.precision.itemsize < 4:  # No rerun of the model shows its rounding.
        tolerance = context.tolerance.through([program.precision])
    index, eager, actual = pair.index, pair.eager, pair.actual
    outputs = program.aligned(eager.output, actual.output)
    differences = output_differences(*outputs, tolerance, index)
    named = partial(named_inputs, request.module)
    written = written_inputs(named, pair.given, eager)
    notes = []
    if program.keeps_input_writes:
        after = named(actual.arguments)
        differences += write_differences(written, after, tolerance, index)
    else:
        notes = [
            f"The model writes to its input `{name}`, which {program.title} cannot do."
            for name in islice(written, 1)
        ]
    results = _results(eager.output, written)
    vacuous = vacuous_among(results, pair.given, request.module.parameters)
    marked = [replace(d, informative=d.name not in vacuous) for d in differences]
    return marked, notes


def _results(output: Any, inputs: dict[str, torch.Tensor]) -> Named:
    after = [(written_name(name), tensor) for name, tensor in inputs.items()]
    return named_outputs(output) + after


def _rerun(
    context: RunContext,
    request: ExportRequest,
    given: InputSet,
    run: Callable[[Compute], Named],
) -> Named:
    runner, module, arguments = context.runner, request.module, given.copy()

    def compute() -> Named:
        output = module(*arguments.args, **arguments.kwargs)
        return _results(output, named_inputs(module, arguments))

    state = ModelState(runner.model, input_modules=runner.input_modules)
    with state.tracking_writes(), request.call_context(), request.export_flags():
        results: Named = runner.call(run, InputSet((compute,), {}))
    return results
