"""An ExecuTorch program in a ``.pte`` file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fxwidgets.compat.dims import DeclaredDim
from fxwidgets.compat.pytrees import leaves, spec_from_text
from fxwidgets.diagnostics import summary
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.records.notation import listed
from fxwidgets.targets.artifacts.artifact import Artifact, FlatFunction, Port, damaged
from fxwidgets.targets.artifacts.structures import input_names, output_names
from fxwidgets.targets.executorch.target import ExecuTorch, root_logger_kept
from fxwidgets.values.comparing import coarsest

with root_logger_kept():
    from fxwidgets.compat.executorch_runtime import TensorInput
    from fxwidgets.compat.pte_files import PteContents
    from fxwidgets.targets.executorch.program import PteProgram

_RUN_FILE = '''\
def run_file(path, inputs):
    """The outputs of an ExecuTorch program, given its tensors in order."""
    inputs = [*inputs]
    for position, constant in {constants}.items():
        inputs.insert(position, constant)
    program = Runtime.get().load_program(path, data_path={data_path})
    return program.load_method("forward").execute(inputs)'''


class PteFile(Artifact):
    """Its method ``forward``. It has a dynamic tensor's bounds, but not its axes."""

    kind = "an ExecuTorch program"
    packages = ExecuTorch.packages
    keeps_input_writes = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.raw = data = path.read_bytes()
        try:
            contents = PteContents(data)
        except Exception as error:
            raise damaged(path, self.kind, summary(error)) from None
        plan, self._constants = contents.plan, contents.constants
        self._data_path = _data_file(path, is_needed=contents.has_external_data)
        self._program = PteProgram(data, self._data_path, plan)
        names = input_names(spec_from_text(contents.in_spec), len(plan.inputs))
        given = zip(names, plan.inputs, strict=True)
        self.inputs = [_port(name, tensor) for name, tensor in given if tensor]
        self.constants = {names[at]: value for at, value in self._constants.items()}
        self.outputs = output_names(spec_from_text(contents.out_spec))
        self.precision = coarsest(port.dtype for port in self.inputs if port.dtype)
        if backends := [f"`{name}`" for name in dict.fromkeys(plan.backends)]:
            self.kind += f" that delegates to {listed(backends, 'and')}"

    @contextmanager
    def load(self) -> Iterator[FlatFunction]:
        def run(inputs: Sequence[Any]) -> list[Any]:
            flat = [*inputs]
            for position, constant in self._constants.items():
                flat.insert(position, constant)
            return leaves(call(*flat))

        with self._program.load() as call:
            yield run

    def reset(self) -> None:
        self._program.reset()

    def notes(self) -> Iterator[str]:
        if any(port.has_only_bounds for port in self.inputs):
            yield (
                "It gives only bounds, so an axis may be fixed at its bound. Only "
                "those that some input set has below it are probed."
            )

    def define_run_file(self, script: Script) -> None:
        script.imports.add("from executorch.runtime import Runtime")
        constants, data_path = map(script.source, (self._constants, self._data_path))
        script.helpers[_RUN_FILE.format(constants=constants, data_path=data_path)] = (
            None
        )


def _port(name: str, tensor: TensorInput) -> Port:
    if not tensor.is_dynamic:
        return Port(name, tensor.dtype, tensor.sizes)
    bounds = tuple(DeclaredDim(high=size) for size in tensor.sizes)
    return Port(name, tensor.dtype, bounds, has_only_bounds=True)


def _data_file(path: Path, *, is_needed: bool) -> str | None:
    """The ``.ptd`` of the same name, or the only one beside a file that needs one."""
    if (own := path.with_suffix(".ptd")).is_file():
        return str(own)
    beside = [*path.parent.glob("*.ptd")] if is_needed else []
    if is_needed and len(beside) != 1:
        raise FileNotFoundError(
            f"{path.name} keeps its weights as external data in a .ptd file. Put that "
            f"beside it, as {own}."
        )
    return str(beside[0]) if beside else None
