"""A program that runs in ExecuTorch's runtime, from an export or from a file."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fxwidgets.checking.programs import Program
from fxwidgets.compat.executorch_lowering import data_files, partitions, unsaved_buffers
from fxwidgets.compat.executorch_runtime import (
    LoadedMethod,
    MethodPlan,
    TensorInput,
)
from fxwidgets.records.delegation import Delegation
from fxwidgets.records.notation import counted
from fxwidgets.records.passes import PassLog
from fxwidgets.targets.executorch.delegation import delegation_of


class PteProgram(Program):
    """The method ``forward`` of a ``.pte`` file.

    Args:
        data_path: The ``.ptd`` file with its constants, if it keeps them outside.

    Attributes:
        plan: What the file says of the method: its inputs and delegates.
    """

    title = "an ExecuTorch program"
    _has_state = True  # A file does not say.

    def __init__(
        self, data: bytes, data_path: str | None = None, plan: MethodPlan | None = None
    ) -> None:
        self.raw: Any = data
        self.plan = plan or MethodPlan.read(data)
        self._data, self._data_path = data, data_path
        self._method: LoadedMethod | None = None

    @contextmanager
    def load(self) -> Iterator[Callable[..., Any]]:
        with self._data_file() as path:
            try:
                self._loaded(path)
                yield partial(self._call, path)
            finally:
                self._method = None

    def reset(self) -> None:
        if self._has_state:
            self._method = None

    def _loaded(self, data_path: str | None) -> LoadedMethod:
        self._method = self._method or LoadedMethod(self._data, data_path)
        return self._method

    def _data_file(self) -> AbstractContextManager[str | None]:
        return nullcontext(self._data_path)

    def _call(self, data_path: str | None, /, *args: Any, **kwargs: Any) -> Any:
        plan = self.plan
        leaves = plan.flattened(args, kwargs)
        if len(leaves) != len(plan.inputs):
            raise TypeError(
                f"The program takes {len(plan.inputs)} values, not {len(leaves)}."
            )
        outputs = self._loaded(data_path)([*map(_as_input, leaves, plan.inputs)])
        for position, value in zip(plan.leading, outputs, strict=False):
            if position is not None:
                leaves[position].detach().copy_(value)
        return plan.nested(outputs[len(plan.leading) :])


class LoweredProgram(PteProgram):
    """An ``ExecutorchProgramManager``."""

    def __init__(self, raw: Any) -> None:
        self.lowered = raw.exported_program()
        plan = MethodPlan(raw.executorch_program, self.lowered.call_spec.out_spec)
        super().__init__(raw.buffer, plan=plan)
        self.raw = raw
        self._has_state = bool(self.lowered.graph_signature.buffers_to_mutate)

    def delegation(self, passes: PassLog) -> Delegation | None:
        return delegation_of([*partitions(self.lowered.graph_module)], passes)

    def notes(self) -> Sequence[str]:
        notes = []
        if names := unsaved_buffers(self.raw):
            others = f" and {counted(len(names) - 1, 'other')}" if names[1:] else ""
            notes.append(
                f"The program has no first value for the buffer `{names[0]}`{others}. "
                "It started from zeros here, which a device does not ensure."
            )
        if self.plan.leading:
            notes.append(
                "The program returns the inputs and parameters that the model writes "
                "to, before its outputs."
            )
        return notes

    @contextmanager
    def _data_file(self) -> Iterator[str | None]:
        names = data_files(self.raw)
        if not names:
            yield None
            return
        if len(names) > 1:
            raise ValueError(
                "ExecuTorch's Python runtime takes one file of constants, and the "
                f"program has {', '.join(names)}."
            )
        with tempfile.TemporaryDirectory() as folder:
            self.raw.write_tensor_data_to_file(folder)
            yield str(Path(folder, names[0]))


def _as_input(value: Any, declared: TensorInput | None) -> Any:
    """The runtime takes a tensor only in the planned layout, and takes no string."""
    if not isinstance(value, torch.Tensor):
        return None if isinstance(value, str) else value
    value = value.detach().cpu()
    if declared is None or len(declared.dim_order) != value.dim():
        return value.contiguous()  # The runtime says what is wrong with it.
    laid_out = torch.empty_permuted(value.shape, declared.dim_order, dtype=value.dtype)
    return value if value.stride() == laid_out.stride() else laid_out.copy_(value)
