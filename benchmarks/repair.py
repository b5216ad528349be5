"""``repair`` of one fault in a 12-layer Llama, against a bare export and run."""

from typing import Any

import torch

from benchmarks.blame import CheckedMLP, bare
from benchmarks.measuring import seconds, show
from fxwidgets import repair
from tests import tiny_models


def repaired(model: torch.nn.Module, input_sets: list[Any], **options: Any) -> None:
    report = repair(model, input_sets, progress=False, **options)
    assert (report.outcome, len(report.fixes)) == ("ok", 1), report
    assert report.fixes[0].is_complete, report


def main() -> None:
    healthy, faulty = tiny_models.llama(12), tiny_models.llama(12)
    faulty.model.layers[-1].mlp.__class__ = CheckedMLP
    inputs = tiny_models.token_sets()
    baseline, one = seconds(
        lambda: bare(healthy, inputs),
        lambda: repaired(faulty, inputs, decompose=False),
    )
    show("repair of one fault / bare export and run", one, baseline, at_most=3.5)
    baseline, default = seconds(
        lambda: bare(healthy, inputs), lambda: repaired(faulty, inputs), repeats=3
    )
    show("the default call, which also decomposes", default, baseline)


if __name__ == "__main__":
    main()
