"""``explore`` against a bare export and run, when healthy and with faults."""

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


def with_twelve_faults(model: Any) -> list[str]:
    """Plant a fault of a class of its own in each layer, and return their paths.

    The faults take turns between four kinds of module, and come before or after the
    module's own work.
    """
    paths = []
    for index in range(12):
        name = ("mlp", "self_attn", "input_layernorm", "self_attn.o_proj")[index % 4]
        paths.append(f"model.layers.{index}.{name}")
        module = model.get_submodule(paths[-1])
        module.__class__ = _faulty(type(module), index)
    return paths


def _faulty(base: Any, index: int) -> type:
    class Faulty(base):  # type: ignore[misc]
        def forward(self, hidden_states: torch.Tensor, **kwargs: Any) -> Any:
            if index % 3 == 0:
                assert not hidden_states.isnan().any()
            result = super().forward(hidden_states, **kwargs)
            if index % 3 == 1:
                self.check(result[0].detach().numpy())
            elif result[0].abs().max() > 1e6:
                raise OverflowError
            return result

        def check(self, array: Any) -> None:
            assert array.size

    return type(f"Faulty{index}", (Faulty,), {})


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
    assert report.rest_exports or not culprits, report


def main() -> None:
    healthy, faulty = tiny_models.llama(12), tiny_models.llama(12)
    faulty.model.layers[-1].mlp.__class__ = CheckedMLP
    inputs = tiny_models.token_sets()
    riddled = tiny_models.llama(12)
    planted = with_twelve_faults(riddled)
    baseline, well, unprobed, one, twelve = seconds(
        lambda: bare(healthy, inputs),
        lambda: explored(healthy, inputs),
        lambda: explored(healthy, inputs, probe=False),
        lambda: explored(faulty, inputs, "model.layers.11.mlp"),
        lambda: explored(riddled, inputs, *planted),
    )
    show("explore / bare export and run, healthy", well, baseline, at_most=1.3)
    show("the same, with probe=False", unprobed, baseline)
    show("the same, with a fault in the last layer", one, baseline, at_most=1.6)
    show("the same, with 12 faults of different classes", twelve, baseline, at_most=2.5)
    baseline, default = seconds(
        lambda: bare(healthy, inputs),
        lambda: explored(healthy, inputs, decompose=True),
        repeats=3,
    )
    show("the default call, which also decomposes", default, baseline)


if __name__ == "__main__":
    main()
