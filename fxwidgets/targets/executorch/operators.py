"""The operators of a captured program that ExecuTorch refuses, lacks or gets wrong."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

from torch.export import ExportedProgram
from torch.fx import Node

from fxwidgets.bisection.compiled import faulty_nodes
from fxwidgets.bisection.reference import GraphReference
from fxwidgets.bisection.reproducer import slice_reproducer
from fxwidgets.bisection.slice_runner import SliceResult, SliceRunner
from fxwidgets.bisection.slices import slice_of
from fxwidgets.bisection.units import is_getitem
from fxwidgets.checking.context import RunContext
from fxwidgets.checking.request import InputSets
from fxwidgets.checking.target import Target
from fxwidgets.compat.executorch_lowering import (
    instruction_origins,
    unsupported_nodes,
)
from fxwidgets.compat.fx_graphs import namespace_of
from fxwidgets.compat.fx_nodes import label_of, node_module
from fxwidgets.eager.graphs import bind_program
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit, reworded, uses
from fxwidgets.records.culprits import Culprit, Kind
from fxwidgets.targets.executorch.delegates import delegate_fault, partitioner_without
from fxwidgets.targets.executorch.errors import failing_instruction, operator_fault
from fxwidgets.targets.executorch.options import EDGE, chosen
from fxwidgets.targets.executorch.program import LoweredProgram
from fxwidgets.targets.executorch.target import ExecuTorch, root_logger_kept

_ADVISER = ExecuTorch()  # A user's exporter has no advice of its own.


class OperatorSearch:
    """Runs nodes of one program alone, under the run's target.

    That may be a user's exporter which calls ExecuTorch, with options unknown here.
    """

    def __init__(
        self, captured: ExportedProgram, input_sets: InputSets, context: RunContext
    ) -> None:
        self._captured, self._context, self._target = captured, context, context.target
        self._bound = bind_program(captured, input_sets)
        self._is_own = isinstance(self._target, ExecuTorch)

    def after_error(self, error: Exception, program: object) -> list[Culprit]:
        """Those that the error or a scan points to, and any others in their modules.

        Each of those modules is stubbed next, which would hide its other faults.
        """
        unsupported = self._unsupported()
        suspects = [*unsupported, *self._at_instruction(error, program)]
        culprits = [*self._confirmed(unsupported)]
        known = {found.node for found in culprits}
        modules = {node_module(node) for node in suspects}
        own = (node for node in self._bound.nodes if node_module(node) in modules)
        culprits += self.among({node for node in own if node.name not in known})
        order = {node.name: at for node, at in self._bound.position.items()}
        return sorted(culprits, key=lambda found: order[found.nodes[0]])

    def among(
        self, nodes: Collection[Node] | None = None, failure: Exception | None = None
    ) -> list[Culprit]:
        """Bisect these nodes, or else all, for those that raise or are wrong."""
        bound = self._bound
        skip = [node for node in bound.nodes if nodes is not None and node not in nodes]
        if len(skip) == len(bound.nodes):
            return []
        found = faulty_nodes(bound, self._target, self._context, skip, failure)
        return [*map(self._explained, found)]

    def _unsupported(self) -> dict[Node, object]:
        """The nodes that a scan finds, each with the edge operator at fault."""
        options = chosen(self._target.options, EDGE) if self._is_own else {}
        try:
            with root_logger_kept():
                found = unsupported_nodes(self._captured, options)
        except Exception:  # It fails before any check, so the module search takes over.
            return {}
        return {n: found[n.name] for n in self._bound.nodes if n.name in found}

    def _at_instruction(self, error: Exception, program: object) -> list[Node]:
        instruction = failing_instruction(error)
        if instruction is None or not isinstance(program, LoweredProgram):
            return []
        names = instruction_origins(program.raw, instruction)
        return [node for node in self._bound.nodes if node.name in names]

    def _confirmed(self, unsupported: dict[Node, object]) -> Iterator[Culprit]:
        """Lower one use of each operator alone. That error says what is wrong."""
        errors: dict[object, Exception | None] = {}
        for node, lowered in unsupported.items():
            if namespace_of(node.target) == "higher_order":
                continue  # The node search looks inside it.
            nodes, key = self._with_getitems(node), (node.target, lowered)
            evidence = "The edge graph has it here, and another use of it fails alone."
            if key not in errors:
                errors[key] = self._run(nodes, self._target).error
                evidence = "The edge graph has it here, and it fails alone too."
            if (own := errors[key]) is not None:
                fault = operator_fault(own, label_of(node))
                found = culprit(
                    fault, evidence, target=_ADVISER, nodes=[node], error=own
                )
                piece = slice_of(nodes, next(iter(self._reference.values.values())))
                script = slice_reproducer(piece, self._target, f"This {found.reason}.")
                yield replace(found, script=script)

    def _explained(self, found: Culprit) -> Culprit:
        """The node search's culprit, in ExecuTorch's terms."""
        if found.kind not in (Kind.OPERATOR_CRASH, Kind.WRONG_OPERATOR):
            return found
        error, operator = found.exception, str(found.op)
        fault = operator_fault(error, operator) if error else catalogue.WRONG_OPERATOR
        if fault.kind not in (Kind.OPERATOR_CRASH, Kind.WRONG_OPERATOR):
            return reworded(found, fault, _ADVISER)
        return self._in_delegate(found) or found

    def _in_delegate(self, found: Culprit) -> Culprit | None:
        """The same, with the partitioner to use, if it passes once left behind."""
        named = [self._bound.named.get(name) for name in found.nodes]
        nodes = [node for node in named if node is not None]
        if not self._is_own or len(nodes) < len(named):
            return None
        piece = sorted({each for node in nodes for each in self._with_getitems(node)})
        for partitioners, source in self._other_partitioners(nodes):
            options = {**self._target.options, "partitioner": partitioners}
            if not self._run(piece, self._target.with_options(options)).failed:
                fault = delegate_fault(found.exception, uses(nodes), source)
                evidence = f"{found.evidence} It passes when it is not delegated."
                return reworded(found, fault, evidence=evidence)
        return None

    def _other_partitioners(self, nodes: list[Node]) -> Iterator[tuple[object, str]]:
        """Values of ``partitioner`` that delegate less, each with its source."""
        if other := partitioner_without(self._target, nodes):
            yield other
        if self._target.options.get("partitioner", True):
            yield [], "[]"

    def _run(self, nodes: list[Node], target: Target) -> SliceResult:
        tolerance = self._context.tolerance
        runner = SliceRunner(self._reference, target, tolerance, allow_rounding=True)
        return runner.run(nodes)

    def _with_getitems(self, node: Node) -> list[Node]:
        multi_output = self._reference.multi_output
        return [node, *sorted(u for u in node.users if is_getitem(u, multi_output))]

    @cached_property
    def _reference(self) -> GraphReference:
        budget = self._context.options.memory_budget
        return GraphReference(self._bound, self._context.tolerance, budget)
