"""``explore`` against a bare export and run, when healthy and with one fault."""

from typing import Any

import torch
from transformers.exporters.exporter_dynamo import register_cache_pytrees_for_model
from transformers.models.llama.modeling_llama import LlamaMLP

from benchmarks.measuring import seconds, show
from fxwidgets import explore
from tests import tiny_models


class CheckedMLP(LlamaMLP):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = super().forward(x)
        return y.nan_to_num() if y.isnan().any() else y


def bare(model: torch.nn.Module, input_sets: list[dict[str, Any]]) -> None:
    """What a user would write to export a language model and run it."""
    register_cache_pytrees_for_model(model)
    both = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    program = torch.export.export(
        model, (), input_sets[0], dynamic_shapes={"input_ids": both}
    )
    if not next(model.parameters()).is_meta:
        module = program.module()
        with torch.no_grad():
            for input_set in input_sets:
                module(**input_set)


def explored(
    model: torch.nn.Module, input_sets: list[Any], *culprits: str, **options: Any
) -> None:
    report = explore(
        model, input_sets, progress=False, **{"decompose": False} | options
    )
    assert report.outcome == ("export_failed" if culprits else "ok"), report
    assert tuple(culprit.module for culprit in report.culprits) == culprits, report


def main() -> None:
    healthy, faulty = tiny_models.llama(12), tiny_models.llama(12)
    faulty.model.layers[-1].mlp.__class__ = CheckedMLP
    inputs = tiny_models.token_sets()
    baseline, well, unprobed, ill = seconds(
        lambda: bare(healthy, inputs),
        lambda: explored(healthy, inputs),
        lambda: explored(healthy, inputs, probe=False),
        lambda: explored(faulty, inputs, "model.layers.11.mlp"),
    )
    show("explore / bare export and run, healthy", well, baseline, at_most=1.3)
    show("the same, with probe=False", unprobed, baseline)
    show("the same, with a fault in the last layer", ill, baseline, at_most=2.5)
    baseline, default = seconds(
        lambda: bare(healthy, inputs),
        lambda: explored(healthy, inputs, decompose=True),
        repeats=3,
    )
    show("the default call, which also decomposes", default, baseline)


if __name__ == "__main__":
    main()
