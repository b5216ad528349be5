"""An ``ExportedProgram`` that ``torch.export.save`` wrote."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import GraphModule

from fxwidgets.checking.context import RunContext
from fxwidgets.compat.archives import declared_axis, load_program
from fxwidgets.compat.errors import generated_node
from fxwidgets.compat.fx_graphs import is_input_guard
from fxwidgets.compat.fx_nodes import node_value
from fxwidgets.compat.pytrees import IMPORT_PYTREE, leaves
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.faults import catalogue
from fxwidgets.faults.culprits import culprit, uses
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.records.culprits import Culprit
from fxwidgets.targets.artifacts.artifact import Artifact, FlatFunction, Port
from fxwidgets.targets.artifacts.axes import with_readable_axes
from fxwidgets.targets.artifacts.fx_graph import WITH_CONSTANTS, SavedGraph
from fxwidgets.targets.artifacts.structures import output_names
from fxwidgets.values.comparing import coarsest

_RUN_FILE = '''\
def run_file(path, inputs):
    """The outputs of a saved program, given the inputs that are not constants."""
    program = torch.export.load(path)
    args, kwargs = program.call_spec.in_spec.unflatten(with_constants(program, inputs))
    return pytree.tree_leaves(program.module()(*args, **kwargs))'''


class SavedProgram(Artifact):
    """Reading it unpickles parts of it, so it can run any code."""

    kind = "an ExportedProgram"
    is_eager = keeps_input_writes = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.raw = self.program = program = _read(path)
        specs = program.graph_signature.input_specs
        self._arguments = [s.arg for s in specs if s.kind == InputKind.USER_INPUT]
        constants = (a for a in self._arguments if isinstance(a, ConstantArgument))
        self.constants = {each.name: each.value for each in constants}
        values = {node.name: node_value(node) for node in program.graph.nodes}
        names = [a.name for a in self._arguments if a.name not in self.constants]
        self.inputs = with_readable_axes([self._port(n, values[n]) for n in names])
        results = program.graph_signature.output_specs
        returned = (s.arg for s in results if s.kind == OutputKind.USER_OUTPUT)
        self._is_computed = [not isinstance(a, ConstantArgument) for a in returned]
        self.outputs = output_names(program.call_spec.out_spec, self._is_computed)
        self.is_quantized = any(
            "quantize" in str(n.target)
            for n in program.graph.nodes
            if n.op == "call_function"
        )
        self.precision = coarsest(
            v.dtype for v in values.values() if torch.is_tensor(v)
        )
        buffers = [buffer for _, buffer in program.named_buffers()]
        self._state = [(buffer, buffer.clone()) for buffer in buffers]

    @contextmanager
    def load(self) -> Iterator[FlatFunction]:
        def run(inputs: Sequence[Any]) -> list[Any]:
            spec = self.program.call_spec.in_spec
            args, kwargs = spec.unflatten(self._with_constants(inputs))
            return [*compress(leaves(self._module(*args, **kwargs)), self._is_computed)]

        try:
            yield run
        finally:
            self.reset()

    @cached_property
    def graph(self) -> SavedGraph:
        return SavedGraph(self._module, self._with_constants)

    def failing_nodes(
        self,
        error: BaseException,
        inputs: Mapping[int, Sequence[Any]],
        context: RunContext,
    ) -> list[Culprit]:
        node = generated_node(self._module, error)
        if node is None or is_input_guard(node):
            return []
        fault = catalogue.OPERATOR_CRASH.format(
            uses=uses([node]), backend="the file", error=summary(error)
        )
        evidence = "The file's graph raised at this node."
        return [culprit(fault, evidence, nodes=[node], error=error)]

    def reset(self) -> None:
        with torch.no_grad():
            for buffer, saved in self._state:
                buffer.copy_(saved)

    def define_run_file(self, script: Script) -> None:
        script.imports.add(IMPORT_PYTREE)
        script.helpers |= dict.fromkeys([WITH_CONSTANTS, _RUN_FILE])

    @cached_property
    def _module(self) -> GraphModule:
        return self.program.module()

    def _with_constants(self, inputs: Sequence[Any]) -> list[Any]:
        given = {p.name: v for p, v in zip(self.inputs, inputs, strict=True)}
        given |= self.constants
        return [given[each.name] for each in self._arguments]

    def _port(self, name: str, value: Any) -> Port:
        if not torch.is_tensor(value):
            return Port(name, None, ())
        ranges = self.program.range_constraints
        return Port(
            name, value.dtype, (*(declared_axis(s, ranges) for s in value.shape),)
        )


def _read(path: Path) -> torch.export.ExportedProgram:
    try:
        return load_program(path)
    except Exception as error:
        raise ValueError(
            f"torch {torch.__version__} cannot load {path}: "
            f"{summary(root_cause(error))} If the file is not damaged, first import "
            "whatever registers its operators and classes, or use the release of torch "
            "that saved it."
        ) from error
