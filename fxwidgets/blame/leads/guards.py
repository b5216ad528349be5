"""A condition on sizes that the example met, and that another input set breaks."""

from fxwidgets.blame.case import Case, Finding
from fxwidgets.blame.leads.exceptions import located
from fxwidgets.checking.export import Attempt
from fxwidgets.checking.guards import Guards
from fxwidgets.checking.witness import Guard
from fxwidgets.compat.errors import breaks_assertion, is_constraint_error
from fxwidgets.faults import catalogue
from fxwidgets.records.report import Outcome


def broken_guard(case: Case, experiment: Attempt) -> list[Finding]:
    """The export was refused, or the program refuses an input, over a guard."""
    guards = broken_guards(experiment)
    if experiment.outcome == Outcome.EXPORT_FAILED:
        if not is_constraint_error(experiment.error):
            return []
        guards = _against_the_spec(experiment, guards)
    return finding_at(case, experiment, guards[0]) if guards else []


def broken_assertion(case: Case, experiment: Attempt) -> list[Finding]:
    """The program checks, as it runs, something of a size that depends on values."""
    for guard in experiment.witness.guards:
        if breaks_assertion(experiment.error, guard.condition.expression):
            condition = guard.condition.expression
            fault = catalogue.BROKEN_RUNTIME_ASSERTION.format(
                condition=condition, input_set=experiment.failed_set
            )
            evidence = f"The export added the runtime assertion {condition} here."
            return located(case, experiment, guard.place, fault, evidence)
    return []


def broken_guards(experiment: Attempt) -> list[Guard]:
    """Those that the failing input set breaks, or any if there is none."""
    failed = None if experiment.failed_set is None else [experiment.failed_set]
    return Guards(experiment.trial, experiment.witness).broken(failed)


def finding_at(case: Case, experiment: Attempt, guard: Guard) -> list[Finding]:
    sizes = Guards(experiment.trial, experiment.witness)
    condition = guard.condition.text(sizes.names(guard))
    evidence = f"Here the export came to assume that {condition}."
    is_fixed = guard.condition.fixes_a_size and not guard.is_branch
    if guard.is_direct:
        fault = catalogue.SPECIALISED if is_fixed else catalogue.SIZE_BRANCH
    elif is_fixed:
        fault = catalogue.SPECIALISED_BY_OPERATOR.format(condition=condition)
    else:
        fault = catalogue.SIZE_BRANCH_IN_OPERATOR.format(condition=condition)
    return located(case, experiment, guard.place, fault, evidence)


def _against_the_spec(experiment: Attempt, broken: list[Guard]) -> list[Guard]:
    """The guards that may have made torch refuse the specification, likeliest first."""
    sizes = Guards(experiment.trial, experiment.witness)
    dynamic = [guard for guard in experiment.witness.guards if sizes.names(guard)]
    fixing = [guard for guard in dynamic if guard.condition.fixes_a_size]
    return fixing or broken or [guard for guard in dynamic if guard.is_direct]
