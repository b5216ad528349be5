"""``torch.compile`` with its default back end."""

from typing import Any

import torch
from torch import nn

from fxwidgets.compat.capture import inductor_backend, mark_dynamic
from fxwidgets.exporters.protocol import Exporter
from fxwidgets.tracing.shape_specs import given_axes, tensors_of
from fxwidgets.values.inputs import InputSet


def export(
    module: nn.Module,
    args: tuple[Any, ...],
    *,
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    **options: Any,
) -> Any:
    example = InputSet(args, kwargs)
    axes = given_axes(module, example, dynamic_shapes)
    for tensor, dynamic in zip(tensors_of(example), axes, strict=True):
        mark_dynamic(tensor, dynamic)
    if options.get("backend", "inductor") == "inductor":
        backend = inductor_backend(
            options.pop("mode", None), options.pop("options", None)
        )
        # A new function each time, so that no code from an earlier run is reused.
        options["backend"] = lambda graph, inputs: backend(graph, inputs)
    # Past its limit of recompilations, shared with earlier runs, Dynamo silently runs
    # eager code, which would always match.
    options.setdefault("isolate_recompiles", True)
    compiled = torch.compile(module, **options)
    compiled(*args, **kwargs)
    return compiled


INDUCTOR = Exporter(
    "inductor",
    "torch.compile",
    export,
    "compile",
    pipelines=("export", "inductor", "pass_manager"),
    accepts=lambda: torch.compile,
    script=lambda script, options: (
        "exported = " + script.call("torch.compile", "module", options=options)
    ),
)
