"""From a slice that fails to its culprit and reproducer."""

from collections.abc import Sequence
from dataclasses import replace

from torch.fx import Node

from fxwidgets.bisection.reproducer import slice_reproducer
from fxwidgets.bisection.trials import Trial
from fxwidgets.checking.target import Target
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit, uses
from fxwidgets.records.culprits import Culprit, Reproducer


def trial_culprit(trial: Trial, nodes: Sequence[Node], backend: Target) -> Culprit:
    """The culprit that a failing slice shows.

    Args:
        nodes: The slice's operators, without the ``getitem``s that go with them.
    """
    fault = catalogue.WRONG_OPERATOR
    if trial.error is not None:
        fault = catalogue.OPERATOR_CRASH.format(error=summary(root_cause(trial.error)))
    evidence = (
        f"Fed the reference's inputs, it fails alone on input set {trial.input_set}."
    )
    if len(nodes) > 1:
        evidence = (
            f"Fed the reference's inputs, these {len(nodes)} nodes fail together on "
            f"input set {trial.input_set}. It is the smallest failing group found."
        )
    found = culprit(
        fault.format(uses=uses(nodes), backend=backend.backend_title),
        evidence,
        target=backend,
        nodes=nodes,
        error=trial.error,
        difference=None if trial.error else trial.difference,
    )
    return replace(found, script=trial_reproducer(trial, backend, found.reason))


def trial_reproducer(trial: Trial, backend: Target, reason: str) -> Reproducer:
    difference = None if trial.error else trial.difference
    return slice_reproducer(
        trial.piece,
        backend,
        f"This {reason}.",
        tolerance=(difference.atol, difference.rtol) if difference else None,
    )
