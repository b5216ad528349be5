"""Running the user's own passes on a copy of a graph."""

import inspect
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import fx, nn
from torch.export import ExportedProgram

from fxwidgets.compat.pass_seams import is_onnx_pass
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.eager import interrupts
from fxwidgets.passes.applying import UserPassRunner
from fxwidgets.passes.recorder import Recorder
from fxwidgets.passes.reproducer import with_graph_reproducer
from fxwidgets.passes.transform import collecting_diagnostics
from fxwidgets.passes.wrapping import pass_name
from fxwidgets.records.passes import PassLog
from fxwidgets.values.comparing import Tolerance
from fxwidgets.values.inputs import InputSet, read_inputs, signature_of

_KINDS = (
    "a function of a GraphModule, a PassBase, a PassManager, a Transform or an Analysis"
)


def run_passes(
    graph_module: fx.GraphModule | ExportedProgram,
    passes: Iterable[Any],
    inputs: Any = None,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    verbosity: int = logging.INFO,
) -> PassLog:
    """Run passes on a copy of a graph, and check the graph after each.

    A pass that fails or changes the results is named in the log's ``culprits``. One
    that fails ends the run. The log's ``graph_module`` is the graph at the end.

    Args:
        passes: Functions, in place or returning, and ``PassBase``, ``PassManager``,
            ``Transform`` and ``Analysis`` objects or classes.
        inputs: As for ``explore``. With none, results are not compared.
        verbosity: The lowest level of diagnostic that is kept.

    >>> import torch
    >>> def sine_to_cosine(graph_module):
    ...     for node in graph_module.graph.find_nodes(op="call_method", target="sin"):
    ...         node.target = "cos"
    >>> graph = torch.fx.symbolic_trace(lambda x: x.sin() + 1)
    >>> log = run_passes(graph, [sine_to_cosine], torch.zeros(2))
    >>> [(culprit.pass_name, culprit.node) for culprit in log.culprits]
    [('sine_to_cosine', 'sin')]
    """
    passes, tolerance = check_passes(passes), Tolerance(atol, rtol)
    is_program = isinstance(graph_module, ExportedProgram)
    module = graph_module.module() if is_program else graph_module  # type: ignore[operator]
    if not isinstance(module, fx.GraphModule):
        raise TypeError(
            f"run_passes needs a GraphModule or an ExportedProgram, not "
            f"{type(module).__name__}. Use torch.export.export(model, args), or "
            "explore(model, inputs, passes=...)."
        )
    parsed = [] if inputs is None else read_inputs(inputs, module.forward)
    input_sets = dict(enumerate(parsed))
    diagnostics = DiagnosticLog(verbosity)
    recorder = Recorder(diagnostics)
    with interrupts.guarded():
        ran = apply_passes(module, passes, input_sets, recorder, tolerance, diagnostics)
        culprits = [*ran.culprits]
        for index, found in enumerate(culprits):
            with diagnostics.surviving("writing a reproducer"):
                culprits[index] = with_graph_reproducer(
                    found, module, passes, input_sets
                )
    return replace(
        recorder.log,
        diagnostics=diagnostics.result(),
        culprits=culprits,
        graph_module=ran.graph_module,
    )


def apply_passes(
    graph_module: fx.GraphModule,
    passes: Sequence[Any],
    input_sets: Mapping[int, InputSet],
    recorder: Recorder,
    tolerance: Tolerance,
    diagnostics: DiagnosticLog,
    group: int = 0,
) -> UserPassRunner:
    """Run checked passes on a copy of the graph, adding them to the recorder's log.

    Args:
        input_sets: Those to compare results on, by index; there may be none.
    """
    with recorder.recording(group), collecting_diagnostics(diagnostics):
        runner = UserPassRunner(
            graph_module, input_sets, recorder.timeline, tolerance, diagnostics
        )
        for index, pass_ in enumerate(passes):
            try:
                runner.run(pass_, runner.graph_module)
            except Exception as error:
                interrupts.stop_if_asked(error)
                if not runner.failed:
                    raise
                if names := ", ".join(map(pass_name, passes[index + 1 :])):
                    message = f"An earlier pass failed, so these did not run: {names}."
                    diagnostics.add("passes-skipped", logging.WARNING, message)
                break
    return runner


def check_passes(passes: Any) -> tuple[Any, ...]:
    """The passes as a tuple. A single pass is taken as a list of one.

    Raises:
        TypeError: If one of them cannot be called on a graph module.
    """
    if callable(passes):
        passes = (passes,)
    if not isinstance(passes, Iterable) or isinstance(passes, str | Mapping | set):
        raise TypeError(
            f"passes must be a list, in the order to run them, not "
            f"{type(passes).__name__}. Each is {_KINDS}."
        )
    checked = tuple(passes)
    for index, pass_ in enumerate(checked):
        if problem := _problem(pass_):
            raise TypeError(f"passes[{index}] {problem}")
    return checked


def _problem(pass_: Any) -> str | None:
    name = pass_name(pass_)
    cls: Any = pass_ if isinstance(pass_, type) else type(pass_)
    if issubclass(cls, fx.Interpreter):
        return f"is an Interpreter. Write `lambda gm: {name}(gm).transform()`."
    if is_onnx_pass(cls):
        return f"({name}) is an ONNX pass, and these passes run on the FX graph."
    is_callable = any("__call__" in vars(base) for base in cls.__mro__)
    if issubclass(cls, nn.Module) or not is_callable:
        return f"is a {name}. A pass is {_KINDS}."
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(cls.__abstractmethods__))
        return f"({name}) must override {missing}."
    signature = signature_of(pass_)
    try:
        signature.bind(*([] if pass_ is cls else [None]))
    except TypeError:
        if pass_ is cls:
            return f"({name}) needs arguments. Pass an instance: {name}(...)."
        return (
            f"({name}) takes {signature}, but is called with the graph module alone. "
            "Bind the rest with functools.partial."
        )
    return None
