"""``torch.compile``, with Inductor or with the back end among its options."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fxwidgets.blame.module_search import Finding, Locator, ModuleSearch
from fxwidgets.checking.export import ExportResult
from fxwidgets.checking.programs import CallableProgram, Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Capture, Target, keywords_of
from fxwidgets.compat.capture import as_if_exported, inductor_backend, mark_dynamic
from fxwidgets.compat.pass_seams import SEAMS, inductor_caches_off
from fxwidgets.eager.shape_specs import tensors_of
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.passes.pipelines import Pipeline
from fxwidgets.records.report import Outcome


class TorchCompile(Target):
    name = "inductor"
    title = "torch.compile"
    capture = Capture(
        flags=partial(as_if_exported, only_compiled=True),
        rejects_classes=False,
        takes_pytrees=False,
        symbolic=False,
        runs_forward=False,
        needs_data=True,
        guards_grad_mode=True,
        recompiles=True,
    )
    takes_axis_names = True
    pipelines = (Pipeline("inductor", SEAMS["inductor"], settings=inductor_caches_off),)

    def option_names(self) -> Collection[str]:
        return keywords_of(torch.compile)

    def export(self, request: ExportRequest) -> Program:
        example, options = request.sample.copy(), dict(self.options)
        for tensor, dynamic in zip(tensors_of(example), request.axes, strict=True):
            mark_dynamic(tensor, dynamic)
        if options.get("backend", "inductor") == "inductor":
            mode, settings = options.pop("mode", None), options.pop("options", None)
            backend = inductor_backend(mode, settings)
            # A new function each time, so that no code from an earlier run is reused.
            options["backend"] = lambda graph, inputs: backend(graph, inputs)
        # Past its limit of recompilations, shared with earlier runs, Dynamo silently
        # runs eager code, which would always match.
        options.setdefault("isolate_recompiles", True)
        compiled = torch.compile(request.module, **options)
        compiled(*example.args, **example.kwargs)
        return CallableProgram(compiled)

    @property
    def backend_title(self) -> str:
        backend = self.options.get("backend", "inductor")
        if backend == "inductor":
            return "Inductor"
        name = getattr(backend, "__name__", type(backend).__name__)
        name = backend if isinstance(backend, str) else name
        return f"the back end {name}" if name.isidentifier() else "the back end"

    def compile(self, graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        # Every module shares the code of ``__call__``. After a few compilations of one
        # piece of code, torch.compile falls back to eager, and every slice would pass.
        options: dict[str, Any] = {"dynamic": False, **self.options}
        compiled: Callable[..., Any] = torch.compile(graph.forward, **options)
        return compiled

    def locators(self, outcome: Outcome) -> Sequence[Locator]:
        return () if outcome == Outcome.RUN_FAILED else (_compiled_operators,)

    def advice(self, fault: Fault, node: Node | None) -> str | None:
        if fault not in (catalogue.WRONG_OPERATOR, catalogue.OPERATOR_CRASH):
            return None
        return (
            "Keep this step out of compilation: move it into a function decorated with "
            f"`@torch.compiler.disable`. {catalogue.REPORT_IT}"
        )

    def script(self, script: Script) -> str:
        call = script.call("torch.compile", "module", options=self.options)
        return f"exported = {call}"


def _compiled_operators(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """A compiler's traceback says little, so the node search comes first."""
    is_compiled = isinstance(search.context.target, TorchCompile)
    return search.search_nodes(result) if is_compiled else []
