"""Running a graph, or a pass on it, without changing the user's weights or inputs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType

import torch
from torch import fx, nn

from fxwidgets.compat.fx_graphs import is_input_guard
from fxwidgets.compat.tensors import storage_key
from fxwidgets.eager.graphs import NodeVisitor, bind_graph
from fxwidgets.eager.state import ModelState
from fxwidgets.values.comparing import Named, Tolerance, numbers_in
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied
from fxwidgets.values.randomness import seeded
from fxwidgets.values.results import CallResult, parts_of
from fxwidgets.values.rounding import Compute, allowing_rounding
from fxwidgets.values.writes import WriteLog


def run_once(
    module: nn.Module, input_set: InputSet, buffers: Iterable[str] = ()
) -> CallResult:
    """Call ``module`` on a copy of the inputs, from a fixed seed."""
    state, given, wanted = ModelState(module), input_set.copy(), set(buffers)
    with state.restoring(), seeded() as start, torch.no_grad():
        with state.writes:
            outputs = module(*given.args, **given.kwargs)
        if _runs_python(module):
            # Watching has saved what it writes to, but turned off torch's fast paths.
            state.restore()
            start.restore()
            given = input_set.copy()
            outputs = module(*given.args, **given.kwargs)
        written = state.writes.written()
        kept = {
            path: buffer.clone()
            for path, buffer in module.named_buffers()
            if path in wanted or storage_key(buffer) in written
        }
        return CallResult(copied(outputs), given, kept, start.has_moved())


def visit_nodes(
    module: fx.GraphModule, input_set: InputSet, visit: NodeVisitor
) -> None:
    """Run the graph as ``run_once`` does, visiting each node with its value."""
    state = ModelState(module)
    undoing = state.protecting() if _runs_python(module) else state.tracking_writes()
    with undoing, seeded(), torch.no_grad():
        bind_graph(module, {0: input_set.copy()}).visit(0, visit)


def _runs_python(module: nn.Module) -> bool:
    """Whether it calls more than operators, and so may have a fast path."""
    return not isinstance(module, fx.GraphModule) or any(
        not is_input_guard(node)
        if node.op == "call_module"
        else isinstance(node.target, FunctionType)
        for node in module.graph.nodes
    )


def results_tolerance(
    tolerance: Tolerance, module: nn.Module, input_set: InputSet
) -> Tolerance:
    """The tolerance for what ``run_once`` gives, which allows for its rounding."""

    def results(given: InputSet) -> Named:
        output = module(*given.args, **given.kwargs)
        return named_results(CallResult(output, given, dict(module.named_buffers())))

    return _allowing_rounding(tolerance, module, input_set, results)


def nodes_tolerance(
    tolerance: Tolerance, module: fx.GraphModule, input_set: InputSet, names: set[str]
) -> Tolerance:
    """The same for the values of these nodes, each compared under its name."""

    def values(given: InputSet) -> Named:
        found: Named = []

        def keep(node: fx.Node, value: object) -> None:
            if node.name in names:
                found.extend(numbers_in(copied(value), node.name))

        bind_graph(module, {0: given}).visit(0, keep)
        return found

    return _allowing_rounding(tolerance, module, input_set, values)


def named_results(result: CallResult) -> Named:
    parts = parts_of(result).items()
    return [item for name, part in parts for item in numbers_in(part, name)]


def _allowing_rounding(
    tolerance: Tolerance,
    module: nn.Module,
    input_set: InputSet,
    compute: Callable[[InputSet], Named],
) -> Tolerance:
    def rerun(run: Callable[[Compute], Named]) -> Named:
        given = input_set.copy()
        with ModelState(module).tracking_writes(), seeded(), torch.no_grad():
            return run(lambda: compute(given))

    return allowing_rounding(tolerance, rerun)


@contextmanager
def copying_on_write(module: nn.Module) -> Iterator[list[nn.Module]]:
    """Give new storage to the tensors of ``module`` that the block writes to.

    The shared storage is restored, so the tensor objects must be ``module``'s own.
    Append any module built from them to the yielded list, to keep its writes too.
    """
    holders = [module]
    writes = WriteLog(weights_of(module))
    writes.back_up()  # A pass may write from a thread or a compiled kernel.
    try:
        yield holders
        if written := writes.written():
            for tensor in (t for holder in holders for t in weights_of(holder)):
                if storage_key(tensor) in written:
                    tensor.data = tensor.data.clone()
    finally:
        writes.undo()


def weights_of(root: nn.Module) -> list[torch.Tensor]:
    """Parameters, buffers, and the constants that an export keeps as attributes."""
    attributes = (value for module in root.modules() for value in vars(module).values())
    constants = (value for value in attributes if isinstance(value, torch.Tensor))
    return [*root.parameters(), *root.buffers(), *constants]
