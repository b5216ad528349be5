"""Running a program that has stand-ins, with the eager results in their place."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from fxwidgets.blame.module_search import ModuleSearch
from fxwidgets.blame.recording import OverBudgetError
from fxwidgets.checking.calling import LoadedProgram
from fxwidgets.compat.tensors import functions_unobserved
from fxwidgets.eager.addresses import Address, CallStack
from fxwidgets.eager.calls import named_arguments
from fxwidgets.eager.observing import Forward
from fxwidgets.eager.stand_ins import (
    StandIn,
    Tensors,
    bind_stand_ins,
    tensor_arguments,
    tensor_results,
)
from fxwidgets.records.differences import Difference
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied, size_in_bytes, tensors_in
from fxwidgets.values.results import output_differences


class DisagreementError(Exception):
    """The program does not compute what the model does."""


@dataclass
class _Values:
    """What one run computed.

    Attributes:
        operands: The arguments of each replaced call, and the results of its callees.
        results: What each replaced call returned.
        calls: Every call that was made.
    """

    output: Any = None
    operands: dict[Address, dict[str, torch.Tensor]] = field(default_factory=dict)
    results: dict[Address, Any] = field(default_factory=dict)
    calls: list[Address] = field(default_factory=list)


class RecoveredRun:
    """Checks the model's output, and all that reaches a stand-in, against eager.

    Attributes:
        executed: The modules whose code was checked.
        untested: The modules that a replaced one calls, and that were not, mostly
            because its error came first.
    """

    def __init__(
        self, search: ModuleSearch, stand_ins: Sequence[StandIn], loaded: LoadedProgram
    ) -> None:
        self.executed: set[str] = set()
        self.untested: set[str] = set()
        self._search, self._stand_ins, self._loaded = search, stand_ins, loaded
        self._paths = {each.path for each in stand_ins}
        self._eager, self._own = _Values(), _Values()

    def check(self) -> list[Difference]:
        """The differences on every input set, all of which are within the tolerance.

        Raises:
            Exception: ``DisagreementError``, or whatever running the program raises.
        """

        def stand_in(operands: Tensors, empties: Tensors, position: int) -> Tensors:
            return self._replay(self._stand_ins[position], operands, empties)

        with self._loaded.program.load() as module:
            assert isinstance(module, torch.fx.GraphModule)
            bind_stand_ins(module, stand_in)
        differences = []
        for index, input_set in self._search.request.input_sets.items():
            self._eager, self._own = self._run_eagerly(input_set), _Values()
            with self._loaded.running() as call:
                self._own.output = call(input_set).output
            # A call's side effects, such as a cache update, were traced only if they
            # came before its error. So the reference is tried with and without them.
            found = self._differences(self._eager, index)
            if not _agree(found):
                stubbed = self._run_eagerly(input_set, self._eager)
                found = self._differences(stubbed, index)
            if not _agree(found):
                raise DisagreementError
            differences += found
            self._note_coverage(index)
        return differences

    def _replay(self, call: StandIn, operands: Tensors, empties: Tensors) -> Tensors:
        self._own.calls.append(call.address)
        for (address, name), tensor in zip(call.operands, operands, strict=True):
            self._own.operands.setdefault(address, {})[name] = copied(tensor)
        recorded = tensors_in(self._eager.results[call.address])
        pairs = [*zip(empties, recorded, strict=True)]
        if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in pairs):
            raise DisagreementError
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
            with stack.entered(path) as address:
                values.calls.append(address)
                if path in self._paths:
                    named = named_arguments(forward, arguments)
                    values.operands[address] = kept(tensor_arguments(path, named))
                    if stubs:
                        return copied(stubs.results[address])
                result = forward(*arguments.args, **arguments.kwargs)
                if path in self._paths:
                    values.results[address] = kept(result)
                elif address[1:] and address[-2][0] in self._paths:
                    values.operands[address] = kept(tensor_results(path, result))
                return result

        context, runner = search.context, search.runner
        with search.eager.export_flags(), context.patched(), runner.observed(around):
            values.output = copied(runner.call(search.request.module, input_set.copy()))
        return values

    def _differences(self, reference: _Values, index: int) -> list[Difference]:
        """In the output, and in the arguments of the outermost replaced calls."""
        outermost = [a for a in self._own.calls if not self._has_replaced_caller(a)]
        given = {a: self._own.operands.get(a, {}) for a in outermost}
        expected = [[reference.operands[a].get(n) for n in given[a]] for a in given]
        return output_differences(
            (reference.output, expected),
            (self._own.output, [[*each.values()] for each in given.values()]),
            self._search.context.tolerance,
            index,
        )

    def _note_coverage(self, index: int) -> None:
        """Sort the eager calls of one input set into ``executed`` and ``untested``."""
        # The arguments of a replaced call inside another one were not compared.
        holding = {a[:n] for a in self._eager.results for n in range(len(a))}
        checked: set[Address] = {()}
        for address in self._eager.calls:
            path, caller = address[-1][0], address[:-1]
            if path in self._paths:
                continue
            if caller not in self._eager.results:
                is_checked = caller in checked
            elif address in holding or not self._has_same_result(address, index):
                is_checked = False
                self.untested.add(path)
            else:
                is_checked = True
            if is_checked:
                checked.add(address)
                self.executed.add(path)

    def _has_same_result(self, address: Address, index: int) -> bool:
        expected, own = self._eager.operands[address], self._own.operands.get(address)
        if not expected or own is None or not expected.keys() <= own.keys():
            return False
        both = [*expected.values()], [own[name] for name in expected]
        return _agree(output_differences(*both, self._search.context.tolerance, index))

    def _has_replaced_caller(self, address: Address) -> bool:
        return any(caller in self._paths for caller, _ in address[:-1])


def _agree(differences: Sequence[Difference]) -> bool:
    return all(difference.close for difference in differences)
