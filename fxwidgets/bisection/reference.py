"""The reference values: what each node read and returned when the graph ran eagerly."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node, map_arg

from fxwidgets.compat.fx_graphs import may_draw, namespace_of
from fxwidgets.compat.tensors import storage_key
from fxwidgets.eager.graphs import BoundGraph, Feed, NodeError
from fxwidgets.eager.state import ModelState
from fxwidgets.values.comparing import (
    Tolerance,
    as_real_tensor,
    compare_nested,
    is_numeric,
)
from fxwidgets.values.nested import copied, mapped, size_in_bytes, tensors_in
from fxwidgets.values.randomness import seeded
from fxwidgets.values.writes import write_targets

DEFAULT_BUDGET = 1 << 30

_TRANSPARENT_MODULES = ("torch", "_operator", "operator", "builtins", "math")
_UNINITIALISED = frozenset(
    {"empty", "empty_like", "empty_strided", "empty_permuted"}
    | {"new_empty", "new_empty_strided"}
)


@dataclass(frozen=True, slots=True)
class NodeCall:
    """A node's arguments and result at the time of the call, before later writes."""

    arguments: Feed
    result: Any


class Execution:
    """A graph run node by node, in which no tensor's data is ever overwritten.

    Before a node writes to a storage, the run moves every view that it still needs
    onto a copy. So values that were handed out stay as they were, and so do the
    caller's weights and inputs.

    Attributes:
        varying: The nodes so far whose values depend on an input, or on a write of one.
    """

    def __init__(self, bound: BoundGraph, input_set: int) -> None:
        self._bound = bound
        self._live: Feed = {}
        self._holders: dict[int | None, set[Node]] = defaultdict(set)
        self.done = 0
        inputs = bound.inputs(input_set)
        self.varying = set(inputs)
        for node, value in (bound.constants | inputs).items():
            self.assign(node, mapped(_alias, value))

    def assign(self, node: Node, value: Any) -> None:
        """Make ``value`` what the later nodes read for ``node``."""
        self._live[node] = value
        for tensor in tensors_in(value):
            self._holders[storage_key(tensor)].add(node)

    def outputs(self) -> list[Any]:
        return [self._live[node] for node in self._bound.results]

    def step(self) -> tuple[NodeCall, bool, bool]:
        """Run the next node: its call, whether it may write, and if it used the RNG."""
        node = self._bound.nodes[self.done]
        read = {n: mapped(_alias, self._live[n]) for n in node.all_input_nodes}
        targets = _may_write(node, *map_arg((node.args, node.kwargs), read.__getitem__))
        written = {storage_key(t): t for t in targets}
        aliases = [holder for key in written for holder in self._holders[key]]
        for tensor in written.values():
            self._copy_on_write(tensor)
        result, drew = _evaluate(self._bound, node, self._live)
        if _is_uninitialised(node):
            result.zero_()
        if drew or not self.varying.isdisjoint(read):
            self.varying.update([node], aliases)
        self.assign(node, result)
        for held in (*node.all_input_nodes, node):
            if self._bound.last_use.get(held, 0) <= self.done:
                del self._live[held]
        self.done += 1
        return NodeCall(read, mapped(_alias, result)), bool(targets), drew

    def skip(self) -> None:
        """Go on past a node that raised. Its readers get ``None``."""
        self.assign(self._bound.nodes[self.done], None)
        self.done += 1

    def _copy_on_write(self, written: torch.Tensor) -> None:
        key = storage_key(written)
        if key is None:
            return
        storage = written.untyped_storage().clone()

        def moved(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor) or storage_key(leaf) != key:
                return leaf
            where = (leaf.storage_offset(), leaf.shape, leaf.stride())
            return leaf.detach().set_(storage, *where)

        for node in self._holders.pop(key, set()) & self._live.keys():
            self.assign(node, mapped(moved, self._live[node]))


class ReferenceValues:
    """Every node's call on one input set, computed once and kept within a budget.

    What does not fit is dropped, oldest first, and computed again if it is asked for.

    Attributes:
        unrepeatable: Nodes that no back end could match: random or uninitialised.
        is_random: Whether any node draws from torch's generators.
        impure: Nodes that may write to a tensor, or keep state of their own.
        dtypes: The dtypes that each node reads and returns.
        sizes: The bytes that each node returns.
        multi_output: Nodes that return several tensors.
        numeric: Nodes that return one tensor or number.
        constant: Nodes whose tensors are computed from no input.
        outputs: The value of each of the graph's ``results``.

    Raises:
        NodeError: If the graph does not run on this input set.
    """

    def __init__(self, bound: BoundGraph, input_set: int, budget: int) -> None:
        self.unrepeatable: set[Node] = set()
        self.is_random = False
        self.impure: set[Node] = set()
        self.multi_output: set[Node] = set()
        self.numeric: set[Node] = set()
        self.dtypes: dict[Node, set[torch.dtype]] = {}
        self.sizes: dict[Node, int] = {}
        self.bound, self._input_set, self._budget = bound, input_set, budget
        self._kept: OrderedDict[Node, NodeCall] = OrderedDict()
        self._bytes = 0
        self._run = Execution(bound, input_set)
        for node in bound.nodes:
            try:
                self._run_and_classify(node)
            except Exception as error:
                raise NodeError(node) from error
        self.outputs = self._run.outputs()
        self.constant = self.numeric - self._run.varying - self.unrepeatable

    def calls(self, nodes: Iterable[Node]) -> Iterator[tuple[Node, NodeCall]]:
        """The calls of ``nodes``, which come in the graph's order."""
        for node in nodes:
            if node not in self._kept:
                position = self.bound.position[node]
                if position < self._run.done:
                    self._run = Execution(self.bound, self._input_set)
                while self._run.done <= position:
                    earlier = self.bound.nodes[self._run.done]
                    self._keep(earlier, self._run.step()[0])
            yield node, self._kept[node]

    def _run_and_classify(self, node: Node) -> None:
        call, writes, drew = self._run.step()
        touched = tensors_in((call.result, *call.arguments.values()))
        self.dtypes[node] = {tensor.dtype for tensor in touched}
        self.sizes[node] = size_in_bytes(call.result)
        self._keep(node, call)
        self.is_random |= drew
        if writes or node.op == "call_module":
            self.impure.add(node)
        if is_numeric(call.result):
            self.numeric.add(node)
        elif isinstance(call.result, tuple | list) and tensors_in(call.result):
            self.multi_output.add(node)
        if drew or _is_uninitialised(node) or self._is_nondeterministic(node, call):
            self.unrepeatable.add(node)

    def _is_nondeterministic(self, node: Node, call: NodeCall) -> bool:
        if not _is_opaque(node):
            return False
        fresh = {read: copied(value) for read, value in call.arguments.items()}
        again, _ = _evaluate(self.bound, node, fresh)
        differences = compare_nested(node.name, call.result, again, Tolerance())
        return not all(difference.close for difference in differences)

    def _keep(self, node: Node, call: NodeCall) -> None:
        if node not in self._kept:
            self._bytes += self.sizes[node]
        self._kept[node] = call
        self._kept.move_to_end(node)
        while self._bytes > self._budget and len(self._kept) > 1:
            self._bytes -= self.sizes[self._kept.popitem(last=False)[0]]


class GraphReference:
    """A graph's reference values on every input set, within one memory budget.

    Attributes:
        tolerance: For a result that depends on the whole graph, and so on every dtype.
        atol: Its outputs' least absolute tolerance.

    Raises:
        NodeError: If the graph does not run.
    """

    def __init__(self, bound: BoundGraph, tolerance: Tolerance, budget: int) -> None:
        self.bound = bound
        share = budget // len(bound.input_sets)
        self.values = {i: ReferenceValues(bound, i, share) for i in bound.input_sets}
        every = self.values.values()
        self.multi_output = {node for values in every for node in values.multi_output}
        self.unrepeatable = {node for values in every for node in values.unrepeatable}
        used = (dtypes for values in every for dtypes in values.dtypes.values())
        self.tolerance = tolerance.through({d for dtypes in used for d in dtypes})
        outputs = map(as_real_tensor, tensors_in([values.outputs for values in every]))
        floats = [output for output in outputs if output.is_floating_point()]
        self.atol = min(
            self.tolerance.for_result(t)[0] for t in floats or [torch.ones(1)]
        )


def restoring_modules(modules: Sequence[Any]) -> AbstractContextManager[None]:
    """A context that restores these modules' state when it ends.

    It copies their weights, since watching for writes would turn off fast paths.
    """
    if not modules:
        return nullcontext()
    return ModelState(torch.nn.ModuleList(modules)).protecting()


def _evaluate(bound: BoundGraph, node: Node, values: Feed) -> tuple[Any, bool]:
    """What a node returns, and whether it drew random numbers. No state changes."""
    if not may_draw(node.target):
        with torch.no_grad():
            return bound.call(node, values), False
    modules = [bound.function(node)] if node.op == "call_module" else []
    with seeded() as generators, torch.no_grad(), restoring_modules(modules):
        return bound.call(node, values), generators.has_moved()


def outputs_with(bound: BoundGraph, input_set: int, replaced: Feed) -> list[Any]:
    """The graph's outputs if some of its nodes had returned other values."""
    run = Execution(bound, input_set)
    for node in bound.nodes:
        run.step()
        if node in replaced:
            run.assign(node, replaced[node])
    return run.outputs()


def _is_uninitialised(node: Node) -> bool:
    name = getattr(node.target, "__name__", node.target)
    return node.op != "call_module" and str(name).partition(".")[0] in _UNINITIALISED


def _is_opaque(node: Node) -> bool:
    """Whether it runs arbitrary code, whose side effects cannot be inferred."""
    if node.op != "call_function":
        return node.op == "call_module"
    if namespace := namespace_of(node.target):
        return namespace not in ("aten", "prims")
    module = getattr(node.target, "__module__", None) or "torch"
    return module.partition(".")[0] not in _TRANSPARENT_MODULES


def _may_write(
    node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[torch.Tensor]:
    if _is_opaque(node):
        return tensors_in((args, kwargs))
    target = node.target
    function = target if callable(target) else getattr(torch.Tensor, target, len)
    name = getattr(function, "__name__", "")
    # ``operator.iadd`` is ``Tensor.__iadd__``; ``F.relu(x, True)`` names no keyword.
    if getattr(function, "__module__", None) == "_operator":
        function = getattr(torch.Tensor, f"__{name}__", function)
    elif not namespace_of(function) and any(argument is True for argument in args):
        return tensors_in(args)
    return list(write_targets(function, args, kwargs))


def _alias(leaf: Any) -> Any:
    """A tensor over the same data, unaffected by metadata ops like ``unsqueeze_``."""
    return leaf.detach() if isinstance(leaf, torch.Tensor) else leaf
