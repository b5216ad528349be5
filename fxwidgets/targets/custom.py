"""A user's callable as a target: an exporter, or a back end for ``minimize``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule, Node

from fxwidgets.blame.module_search import Locator
from fxwidgets.checking.export_script.axes import ScriptAxes
from fxwidgets.checking.programs import CallableProgram, Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.checking.target import Capture, ContractError, Target
from fxwidgets.eager.declarations import Specification
from fxwidgets.faults.catalogue import Fault
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.records.report import Outcome
from fxwidgets.targets.executorch.scripts import executorch_function
from fxwidgets.targets.executorch.target import ExecuTorch
from fxwidgets.targets.inductor import TorchCompile
from fxwidgets.targets.onnx.dynamic_axes import AxesByName
from fxwidgets.targets.onnx.loader import onnx_function
from fxwidgets.values.inputs import signature_of

_LOAD = '''\
def load(program):
    """Whatever the exporter returned, as a function."""
    if isinstance(program, torch.export.ExportedProgram):
        return program.module()
    if hasattr(program, "model_proto") or not callable(program):
        return {onnx}
    return program'''


class CustomExporter(Target):
    """``function(module, args, kwargs=..., dynamic_shapes=..., **options)``.

    It may call any of the ``known`` targets' exporters, so it gets their pipelines,
    their kinds of program, and their locators where those apply.
    """

    capture = Capture(
        rejects_classes=False,
        takes_any_module=False,
        symbolic=False,
        runs_forward=False,
    )
    takes_axis_names = True

    def __init__(
        self,
        function: Callable[..., Any],
        options: Mapping[str, Any],
        known: Sequence[Target],
    ) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        is_anonymous = self.name in ("<lambda>", "partial")
        self.title = "your exporter" if is_anonymous else self.name
        self.options = options
        self.pipelines = [*{p.name: p for t in known for p in t.pipelines}.values()]
        self.whole_model_options = {o for t in known for o in t.whole_model_options}
        self.neutral_options = {o for t in known for o in t.neutral_options}
        self._function, self._known = function, known
        self._adopters: set[Target] = set()  # Its copies share what it has returned.
        try:
            given: dict[str, Any] = {**options, "kwargs": {}, "dynamic_shapes": None}
            signature_of(function).bind(None, (), **given)
        except TypeError as error:
            raise TypeError(
                f"The exporter {self.name} is called as (module, args, kwargs=..., "
                f"dynamic_shapes=..., **exporter_kwargs), which does not fit: {error}."
            ) from None

    def export(self, request: ExportRequest) -> Program:
        args, kwargs = request.sample.copy()
        shapes = None if self.specification() else request.dynamic_shapes
        given = {"kwargs": kwargs, "dynamic_shapes": shapes, **self.options}
        raw = self._function(request.module, args, **given)
        for target in self._known:
            if program := target.with_options(self.options).adopt(raw, request):
                self._adopters.add(target)
                return program
        if callable(raw):
            return CallableProgram(raw)
        raise ContractError(
            f"The exporter {self.name} returned {type(raw).__name__}. It must return "
            "an ExportedProgram, ONNXProgram, onnx.ModelProto, "
            "ExecutorchProgramManager or callable."
        )

    def needs_bounds(self) -> bool:
        return any(target.needs_bounds() for target in self._adopters)

    def specification(self) -> Specification | None:
        # Without the inputs' names there is no telling what the keys refer to.
        is_known = self.options.get("dynamic_axes") and self.options.get("input_names")
        return AxesByName(self.options) if is_known else None

    def locators(self, outcome: Outcome) -> Sequence[Locator]:
        locators = (each for target in self._known for each in target.locators(outcome))
        return [*dict.fromkeys(locators)]

    def script(self, script: Script) -> str:
        function = script.callable_source(self._function, "exporter")
        arguments = "module", "args", "kwargs=kwargs", "dynamic_shapes=dynamic_shapes"
        call = script.call(function, *arguments, options=self.options)
        return f"program = {call}\nexported = {self._loaded(script)}"

    def load_source(self, script: Script, request: ExportRequest) -> str:
        return self._loaded(script)

    def _loaded(self, script: Script) -> str:
        if any(isinstance(target, ExecuTorch) for target in self._adopters):
            return executorch_function(script, "program")
        return _loaded(script, self.options)

    def export_source(self, script: Script, axes: ScriptAxes) -> list[str]:
        function = script.callable_source(self._function, "exporter")
        arguments = "model", "args", "kwargs=kwargs", "dynamic_shapes=dynamic_shapes"
        call = script.call(function, *arguments, options=self.options)
        if self.specification():
            return ["dynamic_shapes = None", f"return {call}"]
        # It gets names as strings only if the user wrote them so.
        has_strings = any(isinstance(d, str) for d in axes.request.declared.values())
        return [axes.define_shapes(script, strings=has_strings), f"return {call}"]


def _loaded(script: Script, options: Mapping[str, Any]) -> str:
    names = script.source([*(options.get("input_names") or ())])
    onnx = onnx_function(script, "program", "" if names == "[]" else names)
    script.helpers[_LOAD.format(onnx=onnx)] = None
    return "load(program)"


class CustomBackend(TorchCompile):
    """``function(graph_module, example_inputs)``, which gets slices with no Dynamo."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            signature_of(function).bind("graph_module", "example_inputs")
        except TypeError as error:
            raise TypeError(
                "A back end is called as (graph_module, example_inputs), which this "
                f"one does not take: {error}."
            ) from None
        self.options = {"backend": function}

    def compile(self, graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        compiled: Callable[..., Any] = self.options["backend"](graph, inputs)
        if not callable(compiled):
            raise ContractError(
                "A back end must return something to call, such as the graph module "
                f"that it was given, but {self.backend_title} returned "
                f"{type(compiled).__name__}."
            )
        return compiled

    def advice(self, fault: Fault, node: Node | None) -> str | None:
        return None

    def script(self, script: Script) -> str:
        function = script.callable_source(self.options["backend"], "backend")
        return (
            "graph = torch.fx.symbolic_trace(copy.deepcopy(module))\n"
            f"exported = {function}(graph, list(args))"
        )
