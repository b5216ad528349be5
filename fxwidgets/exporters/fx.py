"""``torch.export``."""

from typing import Any

import torch
from torch import nn

from fxwidgets.exporters.protocol import Exporter


def export(module: nn.Module, args: tuple[Any, ...], **options: Any) -> Any:
    return torch.export.export(module, args, **options)


FX = Exporter(
    "fx",
    "torch.export",
    export,
    "export",
    pipelines=("export", "pass_manager"),
    accepts=lambda: torch.export.export,
    script=lambda script, options: (
        "exported = "
        + script.call(
            "torch.export.export",
            "module",
            "args",
            "kwargs",
            "dynamic_shapes=dynamic_shapes",
            options=options,
        )
        + ".module()"
    ),
)
