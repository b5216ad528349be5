"""``torch.onnx.export``, which captures with ``torch.export``."""

from typing import Any

import torch
from torch import nn

from fxwidgets.compat.capture import forget_recurrent_kernels
from fxwidgets.exporters.protocol import Exporter
from fxwidgets.values.nested import has_data


def export(module: nn.Module, args: tuple[Any, ...], **options: Any) -> Any:
    from fxwidgets.compat.onnx_registry import signatures_remembered  # Needs the extra.

    forget_recurrent_kernels()
    # The optimiser folds constants, for which it reads the weights.
    optimize = all(map(has_data, (*module.parameters(), *module.buffers())))
    defaults: dict[str, Any] = {"dynamo": True, "verbose": False, "optimize": optimize}
    with signatures_remembered():
        return torch.onnx.export(module, args, **defaults | options)


ONNX_DYNAMO = Exporter(
    "onnx_dynamo",
    "torch.onnx.export",
    export,
    "export",
    pipelines=("export", "onnx", "pass_manager"),
    packages=("onnx", "onnxscript", "onnxruntime"),
    accepts=lambda: torch.onnx.export,
    script=lambda script, options: (
        "exported = "
        + script.call(
            "torch.onnx.export",
            "module",
            "args",
            "kwargs=kwargs",
            "dynamic_shapes=dynamic_shapes",
            options=options,
        )
    ),
)
