"""From a slice that fails to its culprit and reproducer."""

from collections.abc import Sequence
from dataclasses import replace

from torch.fx import Node

from fxwidgets.bisection.reproducer import slice_reproducer
from fxwidgets.bisection.slice_runner import SliceResult
from fxwidgets.checking.target import Target
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit, uses
from fxwidgets.records.culprits import Culprit, Reproducer


def slice_culprit(
    result: SliceResult, nodes: Sequence[Node], backend: Target
) -> Culprit:
    """The culprit that a failing slice shows.

    Args:
        nodes: The slice's operators, without the ``getitem``s that go with them.
    """
    fault = catalogue.WRONG_OPERATOR
    if result.error is not None:
        fault = catalogue.OPERATOR_CRASH.format(error=summary(root_cause(result.error)))
    evidence = (
        f"Fed the reference's inputs, it fails alone on input set {result.input_set}."
    )
    if len(nodes) > 1:
        evidence = (
            f"Fed the reference's inputs, these {len(nodes)} nodes fail together on "
            f"input set {result.input_set}. It is the smallest failing group found."
        )
    found = culprit(
        fault.format(uses=uses(nodes), backend=backend.backend_title),
        evidence,
        target=backend,
        nodes=nodes,
        error=result.error,
        difference=None if result.error else result.difference,
    )
    return replace(found, script=result_reproducer(result, backend, found.reason))


def result_reproducer(result: SliceResult, backend: Target, reason: str) -> Reproducer:
    difference = None if result.error else result.difference
    return slice_reproducer(
        result.piece,
        backend,
        f"This {reason}.",
        tolerance=(difference.atol, difference.rtol) if difference else None,
    )
