"""A condition on sizes that the example met, and that another input set breaks."""

from fxwidgets.blame.case import Case, Experiment, Finding
from fxwidgets.blame.leads.exceptions import located
from fxwidgets.exporters.attempt import Attempt
from fxwidgets.exporters.guards import Guards
from fxwidgets.exporters.witness import Guard
from fxwidgets.records.culprits import Kind
from fxwidgets.records.report import Outcome

_LIMITS_A_SIZE = ("Constraints violated", "conflicts between user-specified ranges")


def broken_guard(case: Case, experiment: Experiment) -> list[Finding]:
    """The export was refused, or the program refuses an input, over a guard."""
    attempt = experiment.attempt
    guards = broken_guards(attempt)
    if attempt.outcome == Outcome.EXPORT_FAILED:
        if not any(words in str(attempt.error) for words in _LIMITS_A_SIZE):
            return []
        guards = _against_the_spec(attempt, guards)
    return finding_at(case, experiment, guards[0]) if guards else []


def broken_assertion(case: Case, experiment: Experiment) -> list[Finding]:
    """The program checks, as it runs, something of a size that depends on values."""
    error = str(experiment.attempt.error)
    for guard in experiment.attempt.witness.guards:
        if f"for expression {guard.condition.expression} on node" in error:
            return located(
                case,
                experiment,
                guard.place,
                Kind.VALUE_AS_SIZE,
                f"Here the export came to assume that {guard.condition.expression}.",
                reason="makes the export assume what is not so of a size that depends "
                "on values",
                advice="Keep sizes independent of values, with `torch.where` in place "
                "of a boolean index.",
            )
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
    kind = Kind.SPECIALISED if is_fixed else Kind.SIZE_BRANCH
    if guard.is_direct:
        return located(case, experiment, guard.place, kind, evidence)
    does = "fixes" if is_fixed else "branches on"
    reason = f"calls an operator that {does} a dynamic size: `{condition}`"
    advice = (
        "If that must hold, keep it true in every input set. If not, do this step in "
        "another way, or export once for each range of sizes."
    )
    return located(
        case, experiment, guard.place, kind, evidence, reason=reason, advice=advice
    )


def _against_the_spec(attempt: Attempt, broken: list[Guard]) -> list[Guard]:
    """The guards that may have made torch refuse the specification, likeliest first."""
    sizes = Guards(attempt.trial, attempt.witness)
    dynamic = [guard for guard in attempt.witness.guards if sizes.names(guard)]
    fixing = [guard for guard in dynamic if guard.condition.fixes_a_size]
    return fixing or broken or [guard for guard in dynamic if guard.is_direct]
