"""Running whatever an exporter returned."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

from fxwidgets.compat.pytrees import leaves, rebuilt_outputs
from fxwidgets.values.inputs import InputSet


def is_onnx(program: object) -> bool:
    onnx = sys.modules.get("onnx")
    if onnx is None:
        return False
    return isinstance(program, onnx.ModelProto | torch.onnx.ONNXProgram)


def onnx_model(program: Any) -> Any:
    """The ``onnx_ir`` model of either kind of ONNX program."""
    import onnx_ir

    if isinstance(program, torch.onnx.ONNXProgram):
        return program.model
    return onnx_ir.from_proto(program)


def opset(program: object) -> int | None:
    """The version of ONNX's standard operators that the program uses."""
    if not is_onnx(program):
        return None
    version: int | None = onnx_model(program).opset_imports.get("")
    return version


def check_program(program: object, exporter: str) -> None:
    """Raise ``TypeError`` unless ``program`` is something that can be run."""
    is_exported = isinstance(program, torch.export.ExportedProgram)
    if not (is_exported or callable(program) or is_onnx(program)):
        raise TypeError(
            f"The exporter {exporter} returned {type(program).__name__}. It must "
            "return an ExportedProgram, ONNXProgram, onnx.ModelProto or callable."
        )


@contextmanager
def loaded(
    program: Any, example: InputSet, names: Sequence[str]
) -> Iterator[Callable[..., Any]]:
    """The program as a function of the arguments that the model takes.

    Args:
        names: What the tensors of ``example`` may be called in an ONNX graph.
    """
    if isinstance(program, torch.export.ExportedProgram):
        yield program.module()
    elif is_onnx(program):
        from fxwidgets.exporters.onnx_session import onnx_session

        model = onnx_model(program)
        declared = [v.name for v in model.graph.inputs if not v.is_initializer()]

        def call(*args: Any, **kwargs: Any) -> Any:
            ordered = {name: kwargs[name] for name in example.kwargs}
            outputs = run(_feeds(declared, names, leaves((args, ordered))))
            return _structured(getattr(program, "exported_program", None), outputs)

        with onnx_session(model) as run:
            yield call
    else:
        yield program


def _structured(source: torch.export.ExportedProgram | None, outputs: list[Any]) -> Any:
    """Flat outputs in the classes that the model returns, if those can be rebuilt."""
    if source is not None:
        with suppress(Exception):
            return rebuilt_outputs(source, outputs)
    return outputs


def _feeds(
    declared: list[str], names: Sequence[str], parts: list[Any]
) -> dict[str, Any]:
    tensors = [part for part in parts if isinstance(part, torch.Tensor)]
    by_name = dict(zip(names, tensors, strict=False))
    if len(declared) != len(tensors) and set(declared) <= by_name.keys():
        return {name: by_name[name] for name in declared}  # Unused ones were dropped.
    numbers = [part for part in parts if isinstance(part, torch.Tensor | int | float)]
    integers = [n for n in numbers if not isinstance(n, bool | float)]
    for values in (tensors, integers, numbers):
        if len(values) == len(declared):
            return dict(zip(declared, values, strict=True))
    raise ValueError(
        f"The ONNX model takes {declared}, which cannot be matched with the inputs "
        f"{list(names)}. Export it with those as its input_names."
    )
