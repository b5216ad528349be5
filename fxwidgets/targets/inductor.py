"""``torch.compile``, with Inductor or with the back end among its options."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fxwidgets.blame.module_search import Finding, Locator, ModuleSearch
from fxwidgets.checking.check import export_and_check_with
from fxwidgets.checking.export import ExportResult, export
from fxwidgets.checking.export_script.axes import ScriptAxes
from fxwidgets.checking.export_script.source import parts_of
from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Capture, Target, keywords_of
from fxwidgets.compat.capture import as_if_exported
from fxwidgets.compat.compiling import MARK_DYNAMIC, mark_dynamic, marks_of
from fxwidgets.compat.fx_nodes import node_location, node_module, node_value
from fxwidgets.compat.pass_seams import SEAMS, inductor_caches_off
from fxwidgets.eager.shape_specs import Axes, tensors_of
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.culprits import culprit
from fxwidgets.faults.scripts.layout import comment
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.passes.pipelines import Pipeline
from fxwidgets.records.culprits import Kind
from fxwidgets.records.report import Outcome
from fxwidgets.targets.compiled import CompiledProgram
from fxwidgets.values.nested import tensors_in

INDUCTOR = Pipeline("inductor", SEAMS["inductor"], settings=inductor_caches_off)

_COMPILE = """\
compiled = {call}
with torch.set_grad_enabled({grad}):  # It compiles on its first call, for this mode.
    compiled(*args, **kwargs)
return compiled"""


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
    whole_model_options = ("shapes_spec",)
    takes_axis_names = True
    pipelines = (INDUCTOR,)

    def option_names(self) -> Collection[str]:
        return keywords_of(torch.compile)

    def export(self, request: ExportRequest) -> Program:
        example = request.sample.copy()
        given = tensors_of(request.example_inputs)
        marked = zip(tensors_of(example), given, self._to_mark(request), strict=True)
        for tensor, original, axes in marked:
            vars(tensor).update(copy.deepcopy(marks_of(original)))
            if axes:
                mark_dynamic(tensor, axes)
        # Past its limit of recompilations, shared with earlier runs, Dynamo silently
        # runs eager code, which would always match.
        options = {"isolate_recompiles": True, **self._fresh_options()}
        program = CompiledProgram(request.module, options)
        program.call(*example.args, **example.kwargs)
        return program

    def _to_mark(self, request: ExportRequest) -> Axes:
        """The axes to mark as dynamic. Inferred ones give way to the user's choice."""
        decides = any(
            self.options.get(k) is not None for k in ("dynamic", "shapes_spec")
        )
        tensors = tensors_of(request.example_inputs)
        return [
            axes if request.declared or not (decides or marks_of(tensor)) else ()
            for tensor, axes in zip(tensors, request.axes, strict=True)
        ]

    def _fresh_options(self) -> dict[str, Any]:
        """``torch.compile`` removes entries from the ``options`` that it is given."""
        return {k: dict(v) if type(v) is dict else v for k, v in self.options.items()}

    @property
    def backend_title(self) -> str:
        backend = self.options.get("backend") or "inductor"
        if backend == "inductor":
            return "Inductor"
        name = getattr(backend, "__name__", type(backend).__name__)
        name = backend if isinstance(backend, str) else name
        return f"the back end {name}" if name.isidentifier() else "the back end"

    def compile(self, graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        # Every module shares the code of ``__call__``. After a few compilations of one
        # piece of code, torch.compile falls back to eager, and every slice would pass.
        options: dict[str, Any] = {"dynamic": False, **self._fresh_options()}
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

    def export_source(self, script: Script, axes: ScriptAxes) -> list[str]:
        request, example = axes.request, axes.request.sample.copy()
        sources = {id(part): source for source, part in parts_of(example)}
        marks = [
            f"{MARK_DYNAMIC}({sources[id(tensor)]}, {axis})  "
            + comment(axes.names[at, axis])
            for at, (tensor, dynamic) in enumerate(
                zip(tensors_of(example), self._to_mark(request), strict=True)
            )
            for axis in dynamic
        ]
        call = script.call("torch.compile", "model", options=self.options)
        return ["\n".join(marks), _COMPILE.format(call=call, grad=script.needs_grad)]

    def load_source(self, script: Script, request: ExportRequest) -> str:
        return "program"


def _compiled_operators(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """A compiler's traceback says little, so the node search comes first."""
    is_compiled = isinstance(search.context.target, TorchCompile)
    findings = search.search_nodes(result) if is_compiled else []
    if [finding.culprit.kind for finding in findings] == [Kind.ROUNDING]:
        return _skipped_rounding(search, result) or findings
    return findings


def _skipped_rounding(search: ModuleSearch, result: ExportResult) -> list[Finding]:
    """The results agree once Inductor rounds to 16 bits wherever eager mode does."""
    context, target = search.context, search.context.target
    if target.backend_title != "Inductor" or target.options.get("mode"):
        return []  # ``torch.compile`` takes either a mode or options.
    settings = {
        **(target.options.get("options") or {}),
        "emulate_precision_casts": True,
    }
    if export_and_check_with(context, result.request, {"options": settings}).failed:
        return []
    plain = replace(context, target=context.graph_target.with_options({}))
    program = export(plain, result.request).program
    casts = [*filter(_is_narrowing, program.raw.graph.nodes)] if program else []
    evidence = "With `emulate_precision_casts` the results agree."
    if len({(node_module(cast), node_location(cast)) for cast in casts}) != 1:
        casts = []
    else:
        evidence += " This is the only line that makes such values from wider ones."
    found = culprit(catalogue.SKIPPED_ROUNDING, evidence, nodes=casts[:1])
    return [Finding(found, found.module)]


def _is_narrowing(node: Node) -> bool:
    """Whether it makes a 16-bit float from a wider one."""

    def widths(values: Any) -> set[int]:
        return {t.element_size() for t in tensors_in(values) if t.is_floating_point()}

    reads = widths([node_value(read) for read in node.all_input_nodes])
    is_call = node.op == "call_function"
    return is_call and widths(node_value(node)) == {2} and bool(reads - {2})
