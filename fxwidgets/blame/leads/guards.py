"""A condition on sizes that the example met, and that another input set breaks."""

from fxwidgets.blame.case import Case, Experiment, Finding
from fxwidgets.blame.leads.exceptions import located
from fxwidgets.checking.attempt import Attempt
from fxwidgets.checking.guards import Guards
from fxwidgets.checking.witness import Guard
from fxwidgets.compat.errors import breaks_assertion, is_constraint_error
from fxwidgets.faults import catalogue
from fxwidgets.records.report import Outcome


def broken_guard(case: Case, experiment: Experiment) -> list[Finding]:
    """The export was refused, or the program refuses an input, over a guard."""
    attempt = experiment.attempt
    guards = broken_guards(attempt)
    if attempt.outcome == Outcome.EXPORT_FAILED:
        if not is_constraint_error(attempt.error):
            return []
        guards = _against_the_spec(attempt, guards)
    return finding_at(case, experiment, guards[0]) if guards else []


def broken_assertion(case: Case, experiment: Experiment) -> list[Finding]:
    """The program checks, as it runs, something of a size that depends on values."""
    for guard in experiment.attempt.witness.guards:
        if breaks_assertion(experiment.attempt.error, guard.condition.expression):
            condition = guard.condition.expression
            fault = catalogue.BROKEN_RUNTIME_ASSERTION.format(
                condition=condition, input_set=experiment.attempt.failed_set
            )
            evidence = f"The export added the runtime assertion {condition} here."
            return located(case, experiment, guard.place, fault, evidence)
    return []


def broken_guards(attempt: Attempt) -> list[Guard]:
    """Those that the failing input set breaks, or any if there is none."""
    failed = None if attempt.failed_set is None else [attempt.failed_set]
    return Guards(attempt.trial, attempt.witness).broken(failed)


def finding_at(case: Case, experiment: Experiment, guard: Guard) -> list[Finding]:
    sizes = Guards(experiment.attempt.trial, experiment.attempt.witness)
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


def _against_the_spec(attempt: Attempt, broken: list[Guard]) -> list[Guard]:
    """The guards that may have made torch refuse the specification, likeliest first."""
    sizes = Guards(attempt.trial, attempt.witness)
    dynamic = [guard for guard in attempt.witness.guards if sizes.names(guard)]
    fixing = [guard for guard in dynamic if guard.condition.fixes_a_size]
    return fixing or broken or [guard for guard in dynamic if guard.is_direct]
