"""A package that AOTInductor compiled."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from fxwidgets.compat import aoti
from fxwidgets.compat.aoti_sources import PackageSource
from fxwidgets.compat.pytrees import leaves, spec_from_text
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.targets.aoti.program import AotiProgram
from fxwidgets.targets.artifacts.artifact import Artifact, FlatFunction, Port, damaged
from fxwidgets.targets.artifacts.structures import input_names, output_names
from fxwidgets.values.comparing import coarsest
from fxwidgets.values.inputs import InputSet

_RUN_FILE = f'''\
def run_file(path, inputs):
    """The outputs of an AOTInductor package, given its tensors in order."""
    return {aoti.LOAD}(path).loader.boxed_run([*inputs])'''


class AotiFile(Artifact):
    """Reading it runs none of its code. That is loaded when it is first run."""

    kind = "an AOTInductor package"
    keeps_input_writes = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            source = PackageSource(path)
        except (LookupError, zipfile.BadZipFile) as error:
            raise damaged(path, self.kind, error) from None
        spec, self._layouts = spec_from_text(source.in_spec), source.inputs
        names = zip(input_names(spec, len(source.inputs)), source.inputs, strict=True)
        self.inputs = [Port(name, each.dtype, each.shape) for name, each in names]
        self.outputs = output_names(spec_from_text(source.out_spec))
        self.precision = coarsest(each.dtype for each in source.inputs)
        self._keywords = dict.fromkeys(spec.child(1).context if spec else ())
        self._program: AotiProgram | None = None

    @contextmanager
    def load(self) -> Iterator[FlatFunction]:
        self.raw = (program := AotiProgram.from_file(self.path)).raw
        self._program = program
        with program.load() as call:
            # It wants its keywords, but takes the tensors from wherever they stand.
            yield lambda inputs: leaves(call(*self._laid_out(inputs), **self._keywords))

    def reset(self) -> None:
        if self._program:
            self._program.reset()

    def why_unsafe(self, inputs: Sequence[Any]) -> str:
        assert self._program is not None
        return self._program.why_unsafe(InputSet((*inputs,), {}))

    def notes(self) -> Sequence[str]:
        return self._program.notes() if self._program else ()

    def define_run_file(self, script: Script) -> None:
        script.helpers[_RUN_FILE] = None

    def _laid_out(self, inputs: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
        """It assumes the strides that it was compiled for."""
        for tensor, layout in zip(inputs, self._layouts, strict=True):
            order = layout.dim_order
            dense = tensor.permute(order).contiguous()
            yield dense.permute([order.index(axis) for axis in range(len(order))])
