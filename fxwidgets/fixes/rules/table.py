"""The rules in the order in which they are tried: the least invasive first."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from fxwidgets.fixes.candidates import Candidate, Declined, DeclinedError, NoSourceError
from fxwidgets.fixes.rules import (
    branches,
    caches,
    calls,
    classes,
    dims,
    fake_kernels,
    lookups,
    loops,
    members,
    operators,
    options,
    sizes,
    values,
)
from fxwidgets.fixes.site import Site
from fxwidgets.records.culprits import Kind


class Rule(NamedTuple):
    """A source of candidates for some kinds of fault.

    Attributes:
        title: What it would do, for when it declines before it has a candidate.
    """

    title: str
    kinds: Collection[Kind]
    candidates: Callable[[Site], Iterable[Candidate | Declined]]


# One line of Python can fail as any of these, by the exporter. Its form picks the rule.
_PYTHON = (
    *(Kind.VALUE_BRANCH, Kind.VALUE_AS_SIZE, Kind.DATA_DEPENDENT_SIZE, Kind.ESCAPE),
    *(Kind.SPECIALISED, Kind.SIZE_BRANCH, Kind.TRACED_CONSTANT, Kind.SIZE_AS_TENSOR),
    *(Kind.DIM_CONSTRAINT, Kind.UNTRACEABLE, Kind.CONTROL_FLOW, Kind.OTHER),
)
_OPERATORS = (
    *(Kind.NO_TRANSLATION, Kind.OPSET, Kind.NO_RUNTIME_KERNEL, Kind.NO_FAKE_KERNEL),
    *(Kind.OPERATOR_CRASH, Kind.WRONG_OPERATOR),
)
_ANY = (*Kind,)
_OPTION = "Change an option of the exporter"
_REWRITE = "Rewrite the line"

RULES = (
    Rule("Declare narrower `Dim`s", (Kind.DIM_CONSTRAINT,), dims.dims),
    Rule(_OPTION, _ANY, options.of_the_target),
    Rule("Change an option of the model", _ANY, options.of_transformers),
    Rule("Register the class", (Kind.INPUT_CLASS, Kind.OUTPUT_CLASS), classes.classes),
    Rule("Infer a fake kernel", (Kind.NO_FAKE_KERNEL,), fake_kernels.fake_kernels),
    Rule("Register the layers", (Kind.UNREGISTERED,), members.plain_containers),
    Rule(_REWRITE, (Kind.UNREGISTERED, Kind.LOST_WRITE, *_PYTHON), calls.aliases),
    Rule(_REWRITE, (Kind.VALUE_BRANCH, Kind.VALUE_AS_SIZE), calls.causal_hints),
    Rule(_REWRITE, (Kind.PYTHON_STATE,), calls.conversions),
    Rule(_REWRITE, (Kind.AUTOGRAD,), calls.autograd),
    Rule(_REWRITE, (Kind.CONTROL_FLOW,), calls.cond_results),
    Rule(_REWRITE, (Kind.VIEW_LAYOUT,), calls.views),
    Rule(_REWRITE, _PYTHON, values.conversions),
    Rule(_REWRITE, (*_PYTHON, Kind.NO_TRANSLATION), sizes.conversions),
    Rule(_REWRITE, _PYTHON, sizes.updates),
    Rule("Bypass the cache", _PYTHON, caches.decorated),
    Rule("Bypass the cache", _PYTHON, caches.by_hand),
    Rule("Select by a tensor", _PYTHON, lookups.lookups),
    Rule(_REWRITE, (Kind.VALUE_AS_SIZE, Kind.CONTROL_FLOW), lookups.rows),
    Rule("Rewrite the condition", _PYTHON, branches.logic),
    Rule("Rewrite the branch", _PYTHON, branches.ternaries),
    Rule("Rewrite the loop", _PYTHON, loops.loops),
    Rule("Rewrite the branch", _PYTHON, branches.statements),
    Rule(_REWRITE, (*_PYTHON, *_OPERATORS), sizes.squeezes),
    Rule(_OPTION, (Kind.SIZE_BRANCH,), options.size_oblivious),
    Rule("Replace the operator", (*_OPERATORS, Kind.SPECIALISED), operators.operators),
    Rule(
        "Compute it beforehand",
        (*_OPERATORS, Kind.ESCAPE, Kind.TENSOR_TYPE),
        members.constants,
    ),
)

_WHY_NONE = {
    Kind.PYTHON_STATE: "Python state cannot be exported without changing its meaning.",
    Kind.ESCAPE: "No rule rewrites NumPy or plain Python as torch operators.",
    Kind.ROUNDING: "A fix never loosens a tolerance.",
    Kind.TIE: "Both results are right, and a fix never loosens a check.",
}


def candidates_for(site: Site) -> Iterator[Candidate | Declined]:
    """Made one at a time, since a rule may run the model to choose its candidate."""
    kind, seen = site.culprit.kind, set[object]()
    for rule in (each for each in RULES if kind in each.kinds):
        for option in _applied(rule, site):
            key = option.reason if isinstance(option, Declined) else option
            if key not in seen:
                seen.add(key)
                yield option
    if not seen:
        yield Declined("Look for a fix", _WHY_NONE.get(kind, "No rule fits this code."))


def _applied(rule: Rule, site: Site) -> Iterator[Candidate | Declined]:
    name = f"{rule.candidates.__module__.rpartition('.')[2]}.{rule.candidates.__name__}"
    with site.context.diagnostics.surviving(f"applying the rule {name}"):
        try:
            yield from rule.candidates(site)
        except NoSourceError as error:
            yield Declined(_REWRITE, str(error))
        except DeclinedError as error:
            yield Declined(rule.title, str(error))
