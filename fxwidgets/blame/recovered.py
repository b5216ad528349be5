"""What an export that carried on past its errors shows: culprits, and a sound rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from fxwidgets.blame import locating
from fxwidgets.blame.module_search import Finding, ModuleSearch
from fxwidgets.blame.recording import OverBudgetError
from fxwidgets.blame.requests import has_custom_axes
from fxwidgets.checking.calling import LoadedProgram
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.observer import ExportObserver
from fxwidgets.checking.recovery import Recovery
from fxwidgets.checking.request import ModulePlan
from fxwidgets.compat.errors import lacks_data
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.diagnostics import root_cause
from fxwidgets.eager.addresses import Address, CallStack
from fxwidgets.eager.calls import named_arguments
from fxwidgets.eager.observing import Forward
from fxwidgets.eager.places import place_of_error
from fxwidgets.eager.stand_ins import StandIn, Tensors, bind_stand_ins, tensor_arguments
from fxwidgets.records.differences import Difference
from fxwidgets.records.events import Progress
from fxwidgets.records.report import Outcome
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied, size_in_bytes, tensors_in
from fxwidgets.values.results import output_differences


def later_findings(
    search: ModuleSearch, recovery: Recovery, plan: ModulePlan
) -> Iterator[list[Finding]]:
    """The findings for each error after the first, which ``plan`` already stubs.

    A stand-in lacks data just as the real result would in an export, so an error that
    asks for data stands. Any other must occur again on recorded values, with the
    module exported alone. So must all, if skipped code may have changed the model's
    state, or made a constant that later code can read.
    """
    errors = [*(caught.error for caught in recovery.caught[1:]), recovery.last_error]
    is_faithful = not search.context.eager_run.is_stateful
    for before, error in zip(recovery.caught, errors, strict=True):
        is_faithful = is_faithful and not before.may_be_constant
        place = error and place_of_error(error, search.context.paths)
        if not (error and place) or place.call is None or place.call in plan.stubs:
            continue
        if is_faithful and lacks_data(root_cause(error)):
            result: ExportResult | None = ExportResult(
                search.request,
                ExportObserver(search.context.paths),
                Outcome.EXPORT_FAILED,
                error=error,
                plan=plan,
                executed={*search.call_order} - plan.stubs,
            )
        elif place.call:
            result = search.export(ModulePlan((place.call,), plan.stubs))
        else:
            continue  # The model alone is the next round.
        if result and result.failed:
            findings = locating.by_evidence(search, result)
            plan = plan.stubbing(finding.stub for finding in findings)
            yield findings


def rest_as_recovered(
    search: ModuleSearch, recovery: Recovery, plan: ModulePlan
) -> ExportResult | None:
    """The passing result of ``plan``, if the recovered program can show it.

    It saves a round, and never finds a fault: whatever goes wrong here may be the
    doing of a stand-in, or of the half of a ``forward`` that was traced.
    """
    context, stand_ins = search.context, recovery.stand_ins.made
    options, request = context.options, search.request
    program = recovery.program and context.target.adopt(recovery.program, request)
    if not program or {each.path for each in stand_ins} != plan.stubs:
        return None
    if options.passes or not (options.check and context.has_data):
        return None
    # A stand-in's constant size may be one that should have been dynamic.
    if has_custom_axes(request) or context.eager_run.is_stateful:
        return None
    search.listen(Progress(f"Running {plan}"))
    try:
        with LoadedProgram(context, request, program) as loaded:
            result = _RecoveredRun(search, stand_ins, loaded).checked(plan)
    except Exception:
        return None
    if result is None or result.executed is None:
        return None
    search.show(result, result.executed, str(plan))
    callers = plan.stubs & {path for path, called in search.callees.items() if called}
    hidden = {callee for path in callers for callee in search.callees[path]}
    if hidden - plan.stubs:
        callees = search.export(ModulePlan(tuple(sorted(callers)), plan.stubs))
        if callees is None or callees.failed or callees.executed is None:
            return None
        result = replace(result, executed=result.executed | callees.executed)
    return result


@dataclass
class _Values:
    """The output of one run, and what each replaced call was given and returned."""

    output: Any = None
    arguments: dict[Address, dict[str, torch.Tensor]] = field(default_factory=dict)
    results: dict[Address, Any] = field(default_factory=dict)


class _RecoveredRun:
    """Runs a recovered program with the eager results in place of its stand-ins."""

    def __init__(
        self, search: ModuleSearch, stand_ins: Sequence[StandIn], loaded: LoadedProgram
    ) -> None:
        self._search, self._stand_ins, self._loaded = search, stand_ins, loaded
        self._paths = {each.path for each in stand_ins}
        self._executed: set[str] = set()
        self._eager, self._own = _Values(), _Values()

    def checked(self, plan: ModulePlan) -> ExportResult | None:
        """The result, if on every input set it computes what the model does."""

        def stand_in(arguments: Tensors, empties: Tensors, position: int) -> Tensors:
            return self._replay(self._stand_ins[position], arguments, empties)

        with self._loaded.program.load() as module:
            assert isinstance(module, torch.fx.GraphModule)
            bind_stand_ins(module, stand_in)
        request = self._search.request
        result = ExportResult(request, ExportObserver(self._search.context.paths))
        for index, input_set in request.input_sets.items():
            self._eager, self._own = self._run_eagerly(input_set), _Values()
            with self._loaded.running() as call:
                self._own.output = call(input_set).output
            # A call's side effects, such as a cache update, were traced only if they
            # came before its error. So the reference is tried with and without them.
            # Values that only the program has are not compared.
            found = self._agreement(self._eager, index) or self._agreement(
                self._run_eagerly(input_set, self._eager), index
            )
            if not found:
                return None
            result.differences += found
        return replace(result, plan=plan, executed=self._executed)

    def _replay(self, call: StandIn, arguments: Tensors, empties: Tensors) -> Tensors:
        if not self._is_hidden(call.address):
            given = dict(zip(call.arguments, arguments, strict=True))
            self._own.arguments[call.address] = copied(given)
        recorded = tensors_in(self._eager.results[call.address])
        pairs = [*zip(empties, recorded, strict=True)]
        if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in pairs):
            raise ValueError(f"The stand-in for {call.path} has the wrong shape.")
        return [empty.copy_(tensor) for empty, tensor in pairs]

    def _run_eagerly(
        self, input_set: InputSet, stubs: _Values | None = None
    ) -> _Values:
        """Run the model. With ``stubs``, the replaced calls only return its results."""
        search, values, stack = self._search, _Values(), CallStack()
        budget = search.context.options.memory_budget

        def kept(value: Any) -> Any:
            nonlocal budget
            with functions_unobserved():
                if (budget := budget - size_in_bytes(value)) < 0:
                    raise OverBudgetError
                return copied(value)

        def around(path: str, forward: Forward, arguments: InputSet) -> Any:
            args, kwargs = arguments
            with stack.entered(path) as address:
                if path not in self._paths:
                    self._executed.update([] if self._is_hidden(address) else [path])
                    return forward(*args, **kwargs)
                named = named_arguments(forward, arguments)
                values.arguments[address] = kept(tensor_arguments(path, named))
                if stubs:
                    return copied(stubs.results[address])
                values.results[address] = kept(result := forward(*args, **kwargs))
                return result

        context, runner = search.context, search.runner
        with search.eager.export_flags(), context.patched(), runner.observed(around):
            values.output = copied(runner.call(search.request.module, input_set.copy()))
        return values

    def _is_hidden(self, address: Address) -> bool:
        """Whether it is inside a replaced call, so that its result goes unused."""
        return any(caller in self._paths for caller, _ in address[:-1])

    def _agreement(self, reference: _Values, index: int) -> list[Difference]:
        """The differences from the reference, if all are within the tolerance."""
        given = self._own.arguments
        expected = [[reference.arguments[a].get(n) for n in given[a]] for a in given]
        found = output_differences(
            (reference.output, expected),
            (self._own.output, [[*each.values()] for each in given.values()]),
            self._search.context.tolerance,
            index,
        )
        return found if all(difference.close for difference in found) else []
