"""A model that raises with no export involved."""

from dataclasses import dataclass

import torch

from fxwidgets.checking.export import ExportResult
from fxwidgets.compat.errors import DATA_DEPENDENT_BRANCH, causes
from fxwidgets.compat.features import control_flow_operator
from fxwidgets.compat.messages import explanation
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.eager.models import name_of
from fxwidgets.eager.places import place_of_error
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit
from fxwidgets.records.culprits import Culprit
from fxwidgets.values.inputs import InputSet


@dataclass(frozen=True)
class EagerFailure:
    error: BaseException
    input_set: int


def refused_control_flow(
    runner: ModelRunner, failed: ExportResult
) -> EagerFailure | None:
    """The error of an operator such as ``torch.cond``, if no export is needed for it.

    These operators compile their functions in eager mode too, and check their rules
    then. The reference run turns that off, so it does not show the error.
    """
    if runner.weightless or not (failed.error and control_flow_operator(failed.error)):
        return None
    index = failed.request.example
    error = _error_of(runner, runner.input_sets[index], eager=False)
    if error is None or not control_flow_operator(error):
        return None
    # A branch on a value inside one of its functions is blamed as any other is.
    is_branch = any(DATA_DEPENDENT_BRANCH.search(str(e)) for e in causes(error))
    return None if is_branch else EagerFailure(error, index)


def eager_culprit(runner: ModelRunner, failure: EagerFailure) -> Culprit:
    place = place_of_error(failure.error, runner.paths)
    path = place.modules[0] if place else ""
    return culprit(
        _fault(runner, failure.error),
        f"The traceback on input set {failure.input_set} ends here.",
        module=path,
        location=place.location if place else None,
        error=failure.error,
        module_type=name_of(runner.paths.modules[path]),
    )


def _fault(runner: ModelRunner, error: BaseException) -> Fault:
    if name := control_flow_operator(error):
        failure = explanation(root_cause(error))
        return catalogue.MISUSED_CONTROL_FLOW.format(name=name, failure=failure)
    is_one_argument = _runs_on_the_list(runner)
    fault = catalogue.LIST_AS_INPUT_SETS if is_one_argument else catalogue.EAGER_ERROR
    return fault.format(error=summary(error))


def _runs_on_the_list(runner: ModelRunner) -> bool:
    """Whether each input set is one tensor, and the model takes a list of them all."""
    sets = runner.input_sets
    if any(
        each.kwargs or [*map(torch.is_tensor, each.args)] != [True] for each in sets
    ):
        return False
    return _error_of(runner, InputSet(([each.args[0] for each in sets],), {})) is None


def _error_of(
    runner: ModelRunner, given: InputSet, *, eager: bool = True
) -> Exception | None:
    try:
        with runner.fresh():
            runner.call(runner.model, given.copy(), eager=eager)
    except Exception as error:
        return error
    return None
