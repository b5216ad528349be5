"""Telling a probe's quantisation noise from a limit of the export."""

from fxwidgets.checking.export import ExportResult
from fxwidgets.precision.bypass import GraphRun
from fxwidgets.precision.float_layers import ROUNDING_GAP
from fxwidgets.precision.pairs import ConvertedGraph
from fxwidgets.precision.search import sqnr_of
from fxwidgets.records.differences import Difference
from fxwidgets.values.comparing import Tolerance, compare_named, worst
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.results import named_outputs

_SAME = Tolerance(min_sqnr=50)  # Two float runs of one computation reach this.


def is_noise(
    result: ExportResult, inputs: InputSet, expected: object, found: Difference
) -> bool:
    """Whether the float graph is right on these inputs, and the pairs lose as much."""
    if result.quantization is None or found.sqnr is None:
        return False
    graph, wanted = ConvertedGraph(result.quantization), named_outputs(expected)
    try:
        runs = [
            GraphRun.of(graph, inputs, each).finish() for each in (graph.layers, ())
        ]
    except Exception:
        return False
    exact, noisy = (
        worst(compare_named("output", wanted, run[: len(wanted)], _SAME, 0))
        for run in runs
    )
    return bool(exact and exact.close) and sqnr_of(noisy) < found.sqnr + ROUNDING_GAP
