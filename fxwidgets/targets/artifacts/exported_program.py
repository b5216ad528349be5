"""An ``ExportedProgram`` that ``torch.export.save`` wrote."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind

from fxwidgets.compat.archives import declared_axis, load_program
from fxwidgets.compat.fx_nodes import node_value
from fxwidgets.compat.pytrees import IMPORT_PYTREE, leaves
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.targets.artifacts.artifact import Artifact, FlatFunction, Port
from fxwidgets.targets.artifacts.axes import with_readable_axes
from fxwidgets.values.comparing import coarsest, is_numeric
from fxwidgets.values.results import named_outputs

_RUN_FILE = '''\
def run_file(path, inputs):
    """The outputs of a saved program, given the inputs that are not constants."""
    program, inputs = torch.export.load(path), iter(inputs)
    specs = program.graph_signature.input_specs
    given = [spec.arg for spec in specs if spec.kind.name == "USER_INPUT"]
    flat = [arg.value if hasattr(arg, "value") else next(inputs) for arg in given]
    args, kwargs = program.call_spec.in_spec.unflatten(flat)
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
        self.outputs = self._output_names()
        self.precision = coarsest(
            v.dtype for v in values.values() if torch.is_tensor(v)
        )
        buffers = [buffer for _, buffer in program.named_buffers()]
        self._state = [(buffer, buffer.clone()) for buffer in buffers]

    @contextmanager
    def load(self) -> Iterator[FlatFunction]:
        module = self.program.module()

        def run(inputs: Sequence[Any]) -> list[Any]:
            args, kwargs = self.call_of(inputs)
            return [*filter(is_numeric, leaves(module(*args, **kwargs)))]

        try:
            yield run
        finally:
            self.reset()

    def call_of(self, inputs: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments as the program takes them."""
        given = {p.name: v for p, v in zip(self.inputs, inputs, strict=True)}
        given |= self.constants
        flat = [given[each.name] for each in self._arguments]
        args, kwargs = self.program.call_spec.in_spec.unflatten(flat)
        return args, kwargs

    def reset(self) -> None:
        with torch.no_grad():
            for buffer, saved in self._state:
                buffer.copy_(saved)

    def define_run_file(self, script: Script) -> None:
        script.imports.add(IMPORT_PYTREE)
        script.helpers[_RUN_FILE] = None

    def _port(self, name: str, value: Any) -> Port:
        if not torch.is_tensor(value):
            return Port(name, None, ())
        ranges = self.program.range_constraints
        return Port(
            name, value.dtype, (*(declared_axis(s, ranges) for s in value.shape),)
        )

    def _output_names(self) -> list[str]:
        """As the model's results are named, from the structure that it returned."""
        results = self.program.graph_signature.user_outputs
        is_number = (isinstance(each, str | int | float) for each in results)
        marks = [torch.empty(0) if number else None for number in is_number]
        structure = self.program.call_spec.out_spec.unflatten(marks)
        return [name for name, _ in named_outputs(structure)]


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
