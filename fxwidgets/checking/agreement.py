"""Whether one call of a program agrees with the same call of the model."""

from dataclasses import dataclass
from functools import partial
from itertools import islice

from fxwidgets.checking.context import RunContext
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.records.differences import Difference
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.results import (
    CallResult,
    named_inputs,
    output_differences,
    write_differences,
    written_inputs,
)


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
    """The differences in outputs and written inputs, and notes on what is left out."""
    tolerance, index, eager, actual = (
        context.tolerance,
        pair.index,
        pair.eager,
        pair.actual,
    )
    differences = output_differences(eager.output, actual.output, tolerance, index)
    named = partial(named_inputs, request.module)
    written = written_inputs(named, pair.given, eager)
    if not program.keeps_input_writes:
        return differences, [
            f"The model writes to its input `{name}`, which {program.title} cannot do."
            for name in islice(written, 1)
        ]
    after = named(actual.arguments)
    return differences + write_differences(written, after, tolerance, index), []
