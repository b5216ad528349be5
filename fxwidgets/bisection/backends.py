"""Candidates for a node search: those that have a name, and the user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fxwidgets.bisection.trials import Compile, NotABackendError
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.values.inputs import signature_of

_COMPILE_OPTIONS = ("mode", "options", "dynamic")
_LEAVE_TO_EAGER = (
    "Keep this step out of compilation: move it into a function decorated with "
    f"`@torch.compiler.disable`. {catalogue.REPORT_IT}"
)


@dataclass(frozen=True)
class Backend:
    """A candidate, with the words and the source that stand for it in a finding."""

    name: str
    compile: Compile
    script: Callable[[Script], str]
    advice: Callable[[Fault, Node | None], str | None] = lambda fault, node: None


def backend_for(
    candidate: str | Compile, options: Mapping[str, Any] | None = None
) -> Backend:
    """The back end that ``candidate`` names or is.

    Args:
        options: The keyword arguments of the export or compilation that failed.
    """
    if callable(candidate):
        return _users_own(candidate)
    if candidate in ("onnx", "onnx_dynamo"):
        try:
            from fxwidgets.bisection.onnx.backend import onnx_backend
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f'The back end "onnx" needs {error.name}: pip install "fxwidgets[onnx]"'
            ) from error
        return onnx_backend(options or {})
    known = torch.compiler.list_backends(exclude_tags=())
    if not isinstance(candidate, str) or candidate not in known:
        raise (ValueError if isinstance(candidate, str) else TypeError)(
            f'A back end is "onnx", "inductor", another name that torch.compile knows, '
            "or a function (graph_module, example_inputs) -> callable, "
            f"not {candidate!r}."
        )
    return _through_dynamo(candidate, options or {})


def _through_dynamo(name: str, given: Mapping[str, Any]) -> Backend:
    options: dict[str, Any] = {
        key: given[key] for key in _COMPILE_OPTIONS if given.get(key) is not None
    }
    options = {"backend": name, "dynamic": False, **options}

    def compile_slice(graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        # Every module shares the code of ``__call__``. After a few compilations of one
        # piece of code, torch.compile falls back to eager, and every slice would pass.
        compiled: Callable[..., Any] = torch.compile(graph.forward, **options)
        return compiled

    def recipe(script: Script) -> str:
        return "exported = " + script.call("torch.compile", "module", options=options)

    title = "Inductor" if name == "inductor" else f"the back end {name}"
    return Backend(title, compile_slice, recipe, lambda fault, node: _LEAVE_TO_EAGER)


def _users_own(candidate: Compile) -> Backend:
    try:
        signature_of(candidate).bind("graph_module", "example_inputs")
    except TypeError as error:
        raise TypeError(
            "A back end is called as (graph_module, example_inputs), which this one "
            f"does not take: {error}."
        ) from None

    def checked(graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        compiled = candidate(graph, inputs)
        if not callable(compiled):
            raise NotABackendError(
                "A back end must return something to call, such as the graph module "
                f"that it was given, but {name} returned {type(compiled).__name__}."
            )
        return compiled

    def recipe(script: Script) -> str:
        return (
            "graph = torch.fx.symbolic_trace(copy.deepcopy(module))\n"
            f"exported = {script.name_of(candidate, 'backend')}(graph, list(args))"
        )

    own = str(getattr(candidate, "__name__", type(candidate).__name__))
    name = f"the back end {own}" if own.isidentifier() else "the back end"
    return Backend(name, checked, recipe)
