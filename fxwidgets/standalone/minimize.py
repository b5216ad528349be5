"""``minimize``: from a back end that gives different results to the nodes at fault."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal

from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule

from fxwidgets.bisection.node_search import METHODS, NodeSearch
from fxwidgets.bisection.reference import DEFAULT_BUDGET, GraphReference
from fxwidgets.bisection.slice_runner import Compare, Compile, SliceRunner
from fxwidgets.bisection.units import NodeRef, select
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat import sources
from fxwidgets.compat.capture import helper_lines_kept
from fxwidgets.diagnostics import DiagnosticLog, summary
from fxwidgets.eager import interrupts
from fxwidgets.eager.graphs import BoundGraph, NodeError, bind_graph, bind_program
from fxwidgets.eager.shape_specs import varying_axes
from fxwidgets.eager.state import ModelState
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit
from fxwidgets.records.bisections import Bisection, Item
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.events import Listener, ignore
from fxwidgets.standalone.captured import capture_notes
from fxwidgets.targets.registry import backend_for, graph_target
from fxwidgets.values.comparing import Tolerance
from fxwidgets.values.devices import on_device_of
from fxwidgets.values.inputs import InputSet, grouped, read_inputs
from fxwidgets.values.nested import has_data, tensors_in
from fxwidgets.values.randomness import seeded


def minimize(
    graph_module: nn.Module | ExportedProgram,
    inputs: Any,
    candidate: Compile | str,
    *,
    method: Literal["binary", "sequential", "accumulate", "range"] = "binary",
    find_all: bool = False,
    accumulate_error: bool = False,
    start: NodeRef | None = None,
    end: NodeRef | None = None,
    skip: Iterable[NodeRef] = (),
    groups: Iterable[Iterable[NodeRef]] = (),
    reference: Compile | str | None = None,
    compare: Compare | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    return_intermediate: bool = False,
    memory_budget: int = DEFAULT_BUDGET,
    listen: Listener = ignore,
) -> Bisection:
    """Find the nodes on which a back end crashes or gives different results.

    >>> import torch
    >>> def sine_as_cosine(graph_module, example_inputs):
    ...     for node in graph_module.graph.nodes:
    ...         if node.target is torch.sin:
    ...             node.target = torch.cos
    ...     graph_module.recompile()
    ...     return graph_module
    >>> graph = torch.fx.symbolic_trace(lambda x: torch.sin(x.exp()).tanh())
    >>> search = minimize(graph, torch.ones(3), sine_as_cosine)
    >>> [culprit.node for culprit in search.culprits]
    ['sin']

    Args:
        graph_module: A graph module, an exported program, or a module to export.
        inputs: One input set or a list of several, as for ``explore``.
        candidate: ``"onnx"``, ``"inductor"``, or any ``torch.compile`` back end:
            ``(graph_module, example_inputs) -> callable``.
        method: ``"binary"`` halves what fails, ``"sequential"`` tries each node alone,
            ``"accumulate"`` tries a growing prefix, and ``"range"`` runs once.
        find_all: Go on after the first fault.
        accumulate_error: Feed the candidate its own upstream values.
        start: The first node to search: a node, its name or its position.
        end: The last node to search. It is included.
        skip: Nodes, or operators such as ``"aten.sort"``, to leave to the reference.
        groups: Sets of nodes that are tried only together, such as fusions.
        reference: A back end to compare with, in place of eager mode.
        compare: ``(expected, actual)`` for two tensors. They differ if it returns
            ``False`` or ``(error, False)``, or raises ``AssertionError``.
        atol: The absolute tolerance. By default it follows each value's scale.
        rtol: The relative tolerance. By default it follows each value's precision.
        return_intermediate: With ``"range"``, keep its values in ``intermediates``.
        memory_budget: The bytes of reference values that are kept at once.
        listen: Called with each step as it ends.

    Returns:
        The search. An interrupt ends it early, and ``finished`` is then false.
    """
    _check(graph_module, method, return_intermediate, compare, memory_budget)
    backend, tolerance = backend_for(candidate), Tolerance(atol, rtol)
    baseline = None if reference is None else backend_for(reference).compile
    module = (
        graph_module if isinstance(graph_module, nn.Module) else graph_module.module()
    )
    input_sets = dict(enumerate(_read(graph_module, module, inputs)))
    title = f"Nodes under {backend.backend_title} ({method})"

    def unsearchable(found: Culprit, items: tuple[Item, ...] = ()) -> Bisection:
        return Bisection("nodes", method, title, items, (), [found], finished=True)

    def begin() -> NodeSearch | Bisection:
        bound = _bound(graph_module, input_sets)
        if isinstance(bound, Culprit):
            return unsearchable(bound)
        selection = select(bound, start=start, end=end, skip=skip, groups=groups)
        try:
            expected = GraphReference(bound, tolerance, memory_budget)
        except NodeError as error:
            return unsearchable(_eager_culprit(error), bound.items())
        runner = SliceRunner(expected, backend, tolerance, baseline, compare)
        search = NodeSearch(runner, selection, method, title, listen, accumulate_error)
        if bound.program and bound.program is not graph_module:
            loose = expected.tolerance
            search.notes += capture_notes(module, bound.program, input_sets, loose)
        return search

    search = None
    # Torch's logs about each slice are noise, but a user's back end may print.
    quiet = DiagnosticLog().capturing() if isinstance(candidate, str) else nullcontext()
    device = on_device_of(module, input_sets[0][:])
    code = sources.running(module)
    try:
        with interrupts.guarded() as restorers, seeded(), quiet, device, code:
            if not all(isinstance(each, str | None) for each in (candidate, reference)):
                # Slices have their own weights, but a function may hold the model.
                state = ModelState(module)
                restorers.append(state.restore)
                state.writes.back_up()
            if isinstance(search := begin(), Bisection):
                return search
            result = search.run(search.culprit, most=None if find_all else 1)
            if return_intermediate and search.units:
                return replace(result, intermediates=search.intermediates())
            return result
    except KeyboardInterrupt:
        if not isinstance(search, NodeSearch):
            raise
        return search.state


def _check(
    graph_module: object,
    method: str,
    return_intermediate: bool,
    compare: object,
    memory_budget: object,
) -> None:
    if not isinstance(graph_module, nn.Module | ExportedProgram):
        raise TypeError(
            "minimize takes a GraphModule, an ExportedProgram or an nn.Module, not "
            f"{type(graph_module).__name__}. torch.fx.symbolic_trace turns a function "
            "into a GraphModule."
        )
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    if return_intermediate and method != "range":
        raise ValueError(
            'return_intermediate keeps the values of one range: pass method="range", '
            "with start and end."
        )
    if compare is not None and not callable(compare):
        raise TypeError(
            f"compare must be a function (expected, actual), not {compare!r}."
        )
    if not isinstance(memory_budget, int) or memory_budget < 0:
        raise ValueError(f"memory_budget is a number of bytes, not {memory_budget!r}.")


def _read(target: object, module: nn.Module, inputs: Any) -> list[InputSet]:
    input_sets = read_inputs(inputs, module.forward)
    if not isinstance(target, GraphModule) and len(groups := grouped(input_sets)) > 1:
        raise ValueError(
            f"Input sets {groups[0][0]} and {groups[1][0]} differ in more than sizes "
            "and data, so one exported graph cannot serve both. Search them separately."
        )
    if not all(map(has_data, [*tensors_in(input_sets), *module.parameters()])):
        raise ValueError(
            "minimize compares numbers, and meta or fake tensors have none. Pass a "
            "model and inputs on a real device."
        )
    return input_sets


def _bound(
    target: nn.Module | ExportedProgram, input_sets: dict[int, InputSet]
) -> BoundGraph | Culprit:
    if isinstance(target, GraphModule):
        return bind_graph(target, input_sets)
    if isinstance(target, ExportedProgram):
        return bind_program(target, input_sets)
    axes = varying_axes([*input_sets.values()])
    try:
        with (
            DiagnosticLog().capturing(),
            ModelState(target).restoring(),
            helper_lines_kept(),
        ):
            request = ExportRequest.dynamic(target, input_sets, axes, auto=axes)
            program = graph_target().export(request).raw
    except Exception as error:
        fault = catalogue.NO_GRAPH.format(error=summary(error))
        return culprit(fault, error=error, module="", module_type=type(target).__name__)
    return bind_program(program, input_sets)


def _eager_culprit(error: NodeError) -> Culprit:
    cause = error.__cause__ or error
    fault = catalogue.REFERENCE_RAISES.format(error=summary(cause))
    return culprit(fault, nodes=[error.node], error=cause)
