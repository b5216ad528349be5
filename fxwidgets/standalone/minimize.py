"""``minimize``: from a back end that gives other numbers to the nodes at fault."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule

from fxwidgets.bisection.culprits import slice_culprit
from fxwidgets.bisection.node_search import METHODS, NodeSearch
from fxwidgets.bisection.reference import DEFAULT_BUDGET, reference_values
from fxwidgets.bisection.slice_runner import (
    Compare,
    Compile,
    SliceResult,
    SliceRunner,
    paired_values,
)
from fxwidgets.bisection.units import NodeRef, nodes_of, select
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Target
from fxwidgets.compat.capture import helper_lines_kept
from fxwidgets.diagnostics import DiagnosticLog, summary
from fxwidgets.eager import interrupts
from fxwidgets.eager.graphs import BoundGraph, NodeError, bind_graph, bind_program
from fxwidgets.eager.shape_specs import varying_axes
from fxwidgets.eager.state import ModelState
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit, reworded
from fxwidgets.records.bisections import Bisection
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.events import Listener, ignore
from fxwidgets.targets import registry
from fxwidgets.targets.registry import backend_for
from fxwidgets.values.comparing import Tolerance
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
    """Find the nodes on which a back end crashes or gives other numbers.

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
        atol: The absolute tolerance. By default it follows from the dtype.
        rtol: The relative tolerance. By default it follows from the dtype.
        return_intermediate: With ``"range"``, keep its values in ``intermediates``.
        memory_budget: The bytes of reference values that are kept at once.
        listen: Called with each step as it ends.

    Returns:
        The search. An interrupt ends it early, and ``finished`` is then false.
    """
    _check(graph_module, method, return_intermediate, compare, memory_budget)
    backend, tolerance = backend_for(candidate), Tolerance(atol, rtol)
    baseline = None if reference is None else backend_for(reference).compile
    input_sets = dict(enumerate(_read(graph_module, inputs)))
    title = f"Nodes under {backend.backend_title} ({method})"
    search = None
    # What torch says about each slice is noise, but a user's back end may print.
    quiet = DiagnosticLog().capturing() if isinstance(candidate, str) else nullcontext()
    try:
        with interrupts.guarded(), seeded(), quiet:
            bound = _bound(graph_module, input_sets)
            if isinstance(bound, Culprit):
                return Bisection("nodes", method, title, (), (), [bound], finished=True)
            selection = select(bound, start=start, end=end, skip=skip, groups=groups)
            try:
                values = reference_values(bound, memory_budget)
            except NodeError as error:
                found = [_eager_culprit(error)]
                items = bound.items()
                return Bisection(
                    "nodes", method, title, items, (), found, finished=True
                )
            runner = SliceRunner(
                bound, values, backend.compile, tolerance, baseline, compare
            )
            search = NodeSearch(
                runner,
                selection,
                method=method,
                title=title,
                accumulate_error=accumulate_error,
                listen=listen,
            )

            judge = partial(_judge, runner, search, backend, method, accumulate_error)
            result = search.run(judge, most=None if find_all else 1)
            if return_intermediate and search.units:
                result = replace(
                    result, intermediates=_values(runner, search, accumulate_error)
                )
            return result
    except KeyboardInterrupt:
        if search is None:
            raise
        return search.search.state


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


def _read(target: nn.Module | ExportedProgram, inputs: Any) -> list[InputSet]:
    module = target.module() if isinstance(target, ExportedProgram) else target
    input_sets = read_inputs(inputs, module.forward)
    if not isinstance(target, GraphModule):
        _require_one_structure(input_sets)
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
            program = registry.graph_target().export(request).raw
    except Exception as error:
        fault = catalogue.NO_GRAPH.format(error=summary(error))
        return culprit(fault, error=error, module="", module_type=type(target).__name__)
    return bind_program(program, input_sets)


def _judge(
    runner: SliceRunner,
    search: NodeSearch,
    backend: Target,
    method: str,
    accumulate_error: bool,
    result: SliceResult,
) -> Culprit:
    found = slice_culprit(result, search.operators(result.piece.nodes), backend)
    if method == "range":
        evidence = "The range fails as a whole. Another method narrows it down."
        found = replace(found, evidence=evidence)
    if accumulate_error and not runner.run(result.piece.nodes).failed:
        return _as_inherited(found, backend)
    return found


def _eager_culprit(error: NodeError) -> Culprit:
    cause = error.__cause__ or error
    fault = catalogue.REFERENCE_RAISES.format(error=summary(cause))
    return culprit(fault, nodes=[error.node], error=cause)


def _as_inherited(found: Culprit, backend: Target) -> Culprit:
    fault = (
        catalogue.INHERITED_CRASH if found.exception else catalogue.INHERITED_MISMATCH
    )
    evidence = "It fails on the candidate's upstream values, not the reference's."
    return reworded(
        found,
        fault.format(backend=backend.backend_title),
        evidence=evidence,
        script=None,
    )


def _values(
    runner: SliceRunner, search: NodeSearch, accumulate_error: bool
) -> list[dict[str, tuple[Any, Any]]]:
    """Every value of the range. It runs again for this, as outputs prevent fusions."""
    nodes = nodes_of(runner.bound, search.units)
    upstream = search.upstream_of(search.units) if accumulate_error else None
    return [
        paired_values(
            runner.run_on(index, nodes, upstream=upstream, exposed=set(nodes))
        )
        for index in runner.values
    ]


def _require_one_structure(input_sets: Sequence[InputSet]) -> None:
    """Refuse input sets that no single exported graph could serve."""
    if len(groups := grouped(input_sets)) > 1:
        raise ValueError(
            f"Input sets {groups[0][0]} and {groups[1][0]} differ in more than sizes "
            "and data, so one exported graph cannot serve both. Search them separately."
        )
