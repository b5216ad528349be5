"""Whether the graph that ``minimize`` has captured computes what the model does."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from torch import nn
from torch.export import ExportedProgram

from fxwidgets.eager.runner import ModelRunner
from fxwidgets.values.comparing import Tolerance, worst
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied
from fxwidgets.values.results import output_differences


def capture_notes(
    model: nn.Module,
    program: ExportedProgram,
    input_sets: Mapping[int, InputSet],
    tolerance: Tolerance,
) -> Iterator[str]:
    """A note if they differ, which no search among the graph's nodes could show."""
    runner, graph = ModelRunner(model, [*input_sets.values()]), program.module()
    for index, given in input_sets.items():
        largest = None
        with suppress(Exception):  # The search reports a graph that does not run.
            with runner.fresh():
                expected = copied(runner.call_plainly(model, given)[0])
            with runner.fresh():
                actual = runner.call(graph, given.copy())
                largest = worst(output_differences(expected, actual, tolerance, index))
        if largest and not largest.close:
            yield (
                "The captured graph differs from the model with no back end involved: "
                f"on input set {index}, {largest}. The back end was compared with the "
                "graph. `fxwidgets.explore(model, inputs)` finds the cause."
            )
            return
