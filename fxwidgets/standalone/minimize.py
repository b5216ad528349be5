"""``minimize``: from a back end that gives other numbers to the nodes at fault."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Literal

from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule

from fxwidgets.bisection.findings import trial_culprit
from fxwidgets.bisection.node_search import METHODS, NodeSearch
from fxwidgets.bisection.reference import DEFAULT_BUDGET, NodeError, reference_values
from fxwidgets.bisection.subject import (
    Subject,
    captured,
    graph_subject,
    program_subject,
    require_one_structure,
)
from fxwidgets.bisection.trials import Compare, Compile, Trial, Trials, paired_values
from fxwidgets.bisection.units import NodeRef, nodes_of, select
from fxwidgets.checking.target import Target
from fxwidgets.diagnostics import DiagnosticLog, summary
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit, reworded
from fxwidgets.records.bisections import Bisection
from fxwidgets.records.culprits import Culprit
from fxwidgets.records.events import Listener, ignore
from fxwidgets.targets.registry import backend_for
from fxwidgets.values.comparing import Tolerance
from fxwidgets.values.inputs import InputSet, read_inputs
from fxwidgets.values.nested import has_data, tensors_in
from fxwidgets.values.randomness import HostRandomState, seeded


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
    with _leaving_no_trace(quiet=isinstance(candidate, str)):
        subject = _subject(graph_module, input_sets)
        if isinstance(subject, Culprit):
            return Bisection("nodes", method, title, (), (), [subject], finished=True)
        selection = select(subject, start=start, end=end, skip=skip, groups=groups)
        try:
            values = reference_values(subject, input_sets, memory_budget)
        except NodeError as error:
            found = [_eager_culprit(error)]
            items = subject.items()
            return Bisection("nodes", method, title, items, (), found, finished=True)
        trials = Trials(subject, values, backend.compile, tolerance, baseline, compare)
        search = NodeSearch(
            trials,
            selection,
            method=method,
            title=title,
            accumulate_error=accumulate_error,
            listen=listen,
        )

        def judge(trial: Trial) -> Culprit:
            found = trial_culprit(trial, search.operators(trial.piece.nodes), backend)
            if method == "range":
                evidence = "The range fails as a whole. Another method narrows it down."
                found = replace(found, evidence=evidence)
            if accumulate_error and not trials.run(trial.piece.nodes).failed:
                return _as_inherited(found, backend)
            return found

        try:
            result = search.run(judge, most=None if find_all else 1)
            if return_intermediate and search.units:
                found_values = _values(trials, search, accumulate_error)
                result = replace(result, intermediates=found_values)
        except KeyboardInterrupt:
            return search.search.state
    return result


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
        require_one_structure(input_sets)
    if not all(map(has_data, [*tensors_in(input_sets), *module.parameters()])):
        raise ValueError(
            "minimize compares numbers, and meta or fake tensors have none. Pass a "
            "model and inputs on a real device."
        )
    return input_sets


def _subject(
    target: nn.Module | ExportedProgram, input_sets: dict[int, InputSet]
) -> Subject | Culprit:
    if isinstance(target, GraphModule):
        return graph_subject(target)
    if isinstance(target, ExportedProgram):
        return program_subject(target)
    try:
        with DiagnosticLog().capturing():
            program = captured(target, input_sets)
    except Exception as error:
        fault = catalogue.NO_GRAPH.format(error=summary(error))
        return culprit(fault, error=error, module="", module_type=type(target).__name__)
    return program_subject(program)


@contextmanager
def _leaving_no_trace(*, quiet: bool) -> Iterator[None]:
    """Put every generator back. ``quiet`` hides what torch says about each slice."""
    host = HostRandomState()
    try:
        with seeded(), DiagnosticLog().capturing() if quiet else nullcontext():
            yield
    finally:
        host.restore()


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
    trials: Trials, search: NodeSearch, accumulate_error: bool
) -> list[dict[str, tuple[Any, Any]]]:
    """Every value of the range. It runs again for this, as outputs prevent fusions."""
    nodes = nodes_of(trials.subject, search.units)
    upstream = search.upstream_of(search.units) if accumulate_error else None
    return [
        paired_values(
            trials.run_on(index, nodes, upstream=upstream, exposed=set(nodes))
        )
        for index in trials.values
    ]
