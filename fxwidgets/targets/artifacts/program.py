"""A file as a ``Program``."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fxwidgets.checking.programs import Program
from fxwidgets.checking.request import ExportRequest
from fxwidgets.compat.dims import DeclaredDim
from fxwidgets.records.notation import listed, short_dtype
from fxwidgets.targets.artifacts.artifact import Artifact
from fxwidgets.targets.artifacts.inputs import (
    InputBinding,
    comparable,
    port_type,
    quoted,
    range_text,
)
from fxwidgets.targets.artifacts.outputs import OutputPairing
from fxwidgets.values.inputs import InputSet


class ArtifactProgram(Program):
    """Takes the model's arguments, and returns the file's outputs as a list."""

    def __init__(self, artifact: Artifact, request: ExportRequest) -> None:
        self.artifact, self.raw = artifact, artifact.raw
        self.title, self.is_eager = artifact.path.name, artifact.is_eager
        self.keeps_input_writes = artifact.keeps_input_writes
        self.precision = artifact.precision
        self.binding = InputBinding(artifact, request.module, request.example_inputs)
        self._pairing: OutputPairing | None = None

    @contextmanager
    def load(self) -> Iterator[Callable[..., Any]]:
        with self.artifact.load() as run:
            self.raw = self.artifact.raw
            yield lambda *args, **kwargs: run(self.binding.feed(InputSet(args, kwargs)))

    def reset(self) -> None:
        self.artifact.reset()

    def why_unsafe(self, input_set: InputSet) -> str:
        return self.artifact.why_unsafe(self.binding.feed(input_set))

    def aligned(self, expected: Any, actual: Any) -> tuple[Any, Any]:
        if self._pairing is None:
            self._pairing = OutputPairing(self.artifact.outputs, expected, actual)
        return self._pairing.aligned(expected, actual)

    def versions(self) -> Mapping[str, str]:
        return self.artifact.versions

    def notes(self) -> Sequence[str]:
        paired = self._pairing.notes() if self._pairing else ()
        return [*self._description(), *self.artifact.notes(), *paired]

    def _description(self) -> Iterator[str]:
        artifact, binding = self.artifact, self.binding
        types = quoted(f"{port.name}: {port_type(port)}" for port in artifact.inputs)
        yield f"{self.title} is {artifact.kind}. It takes {types or 'no input'}."
        shapes = [port.shape for port in artifact.inputs if port.shape is not None]
        axes = [
            dim for shape in shapes for dim in shape if isinstance(dim, DeclaredDim)
        ]
        roots = (
            DeclaredDim(dim.root, low=dim.low, high=dim.high)
            for dim in axes
            if dim.root
        )
        bounds = {f"`{d.root}` is {text}": 0 for d in roots if (text := range_text(d))}
        if bounds:
            yield f"By its own declaration, {listed([*bounds], 'and')}."
        if not axes:
            yield "It declares no dynamic axis, so no other size was tried."
        renamed = [
            f"{name} as {port.name}"
            for port, name in binding.pairs
            if comparable(port.name) != comparable(name)
        ]
        if renamed and len(binding.names) + len(binding.unused) > 1:
            given = quoted(renamed).replace(" as ", "` as `")
            yield f"By their order, it was given {given}."
        if binding.unused:
            yield f"It does not take {quoted(binding.unused)}."
        if self.precision.itemsize < 4:
            dtype = short_dtype(str(self.precision).removeprefix("torch."))
            yield f"It computes in {dtype}, which the default tolerance allows for."
