"""A condition on sizes that the example met, and that another input set breaks."""

from collections.abc import Iterator

from fxwidgets.blame.case import Case, Experiment, Finding
from fxwidgets.blame.leads.exceptions import located
from fxwidgets.exporters.attempt import Attempt
from fxwidgets.exporters.results import named_inputs
from fxwidgets.exporters.witness import Guard
from fxwidgets.records.culprits import Kind
from fxwidgets.records.report import Outcome
from fxwidgets.tracing.shape_specs import sizes_by_axis, tensors_of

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
    """The guards that some input set breaks; the user's own conditions first."""
    failed = attempt.failed_set
    indices = [*attempt.trial.input_sets] if failed is None else [failed]
    sizes = _Sizes(attempt)
    broken = [
        guard
        for guard in attempt.witness.guards
        if any(guard.condition.value(sizes.on(guard, i)) == 0 for i in indices)
    ]
    return sorted(broken, key=lambda g: not (g.is_direct or g.condition.fixes_a_size))


def finding_at(case: Case, experiment: Experiment, guard: Guard) -> list[Finding]:
    sizes = _Sizes(experiment.attempt)
    condition = guard.condition.text(sizes.names(guard))
    evidence = f"Here the export came to assume that {condition}."
    is_fixed = guard.condition.fixes_a_size and not guard.is_branch
    kind = Kind.SPECIALISED if is_fixed else Kind.SIZE_BRANCH
    if guard.is_direct:
        return located(case, experiment, guard.place, kind, evidence)
    reason = f"calls an operator that torch can trace only if {condition}"
    advice = (
        "If that must hold, keep it true in every input set. If not, do this step in "
        "another way, or export once for each range of sizes."
    )
    return located(
        case, experiment, guard.place, kind, evidence, reason=reason, advice=advice
    )


def _against_the_spec(attempt: Attempt, broken: list[Guard]) -> list[Guard]:
    """The guards that may have made torch refuse the specification, likeliest first."""
    sizes = _Sizes(attempt)
    dynamic = [guard for guard in attempt.witness.guards if sizes.names(guard)]
    fixing = [guard for guard in dynamic if guard.condition.fixes_a_size]
    return fixing or broken or [guard for guard in dynamic if guard.is_direct]


class _Sizes:
    """Finds the axis of the inputs that a guard's symbol stands for."""

    def __init__(self, attempt: Attempt) -> None:
        trial = attempt.trial
        example = trial.input_sets[trial.example]
        names = {id(t): name for name, t in named_inputs(trial.module, example).items()}
        by_axis = sizes_by_axis([*trial.input_sets.values()])
        self._example = trial.example
        self._symbols = attempt.witness.symbolic.symbols()
        self._axes = {
            (names[id(tensor)], axis): dict(
                zip(trial.input_sets, sizes[axis], strict=True)
            )
            for tensor, dynamic, sizes in zip(
                tensors_of(example), trial.axes, by_axis, strict=True
            )
            for axis in dynamic
        }

    def on(self, guard: Guard, input_set: int) -> dict[str, int]:
        known = {
            symbol: self._axes[axis][input_set] for symbol, axis in self._found(guard)
        }
        return guard.sizes | known

    def names(self, guard: Guard) -> dict[str, str]:
        return {
            symbol: "a dynamic size"
            if name.startswith("tensors[")
            else f"{name}.shape[{axis}]"
            for symbol, (name, axis) in self._found(guard)
        }

    def _found(self, guard: Guard) -> Iterator[tuple[str, tuple[str, int]]]:
        for symbol, size in guard.sizes.items():
            alike = [
                a for a, sizes in self._axes.items() if sizes[self._example] == size
            ]
            if self._symbols.get(symbol) in alike:
                yield symbol, self._symbols[symbol]
            elif alike:  # The trace was not observed, so go by the example's size.
                yield symbol, alike[0]
