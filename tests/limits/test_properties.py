"""Random small models, with one planted limit or none, under each exporter."""

import random

import pytest
import torch
from torch import nn

from tests.exploring import explore, is_marked
from tests.limits import planted

WIDTH = 4
PLANTS = ["threshold", "modulus", "equality", "equal axes", None]
CASES = [
    pytest.param(exporter, plant, seed, marks=[pytest.mark.slow] * (exporter == "onnx"))
    for exporter, seeds in [("fx", 3), ("torch_script", 3), ("onnx", 1)]
    for plant in PLANTS
    for seed in range(seeds)
]


class Mixer(nn.Module):
    def forward(self, x):
        return x + (x @ x.transpose(1, 2)).softmax(-1) @ x


class Model(nn.Module):
    def __init__(self, layers, head):
        super().__init__()
        self.layers, self.head = nn.Sequential(*layers), head

    def forward(self, x, memory):
        return self.head(self.layers(x), memory)


class Scores(nn.Module):
    def forward(self, q, k):
        return q @ k.transpose(1, 2)


def case(plant, seed):
    """A model, two input sets, and the path and the text of its limit."""
    rng = random.Random(f"{plant}{seed}")
    kinds = [
        nn.Tanh,
        Mixer,
        lambda: nn.Linear(WIDTH, WIDTH),
        lambda: nn.LayerNorm(WIDTH),
    ]
    layers = [rng.choice(kinds)() for _ in range(rng.randint(1, 4))]
    step, at = rng.choice([3, 4, 5, 8]), rng.randint(0, len(layers))
    lengths = [step * each for each in rng.sample(range(1, 5), 2)]
    size = rng.randint(max(lengths) + 3, 300)
    module, text = {
        "threshold": (planted.Threshold(size), f"`seq` must be at most {size}"),
        "modulus": (planted.Padding(step), f"`seq` must be a multiple of {step}"),
        "equality": (planted.Special(size), f"`seq` cannot be {size}"),
    }.get(plant, (nn.Identity(), "`x.shape[1]` must equal `memory.shape[1]`"))
    layers.insert(at, module)
    is_pair = plant == "equal axes"
    model = Model(layers, planted.CausalIfSquare() if is_pair else Scores()).eval()
    inputs = [
        (torch.randn(batch, n, WIDTH), torch.randn(batch, n, WIDTH))
        for batch, n in zip((2, 3), lengths, strict=True)
    ]
    return model, inputs, "head" if is_pair else f"layers.{at}", text


@pytest.mark.parametrize(("exporter", "plant", "seed"), CASES)
def test_only_the_planted_limit_is_found_and_plain_torch_shows_it(
    exporter, plant, seed
):
    model, inputs, path, text = case(plant, seed)

    report = explore(model, inputs, exporter=exporter)

    assert report.outcome == "ok"
    assert [(x.module, x.text) for x in report.limits] == [(path, text)] * bool(plant)
    for limit in report.limits:
        program = planted.plain_program(model, inputs[0], exporter)
        assert is_marked(limit)
        assert planted.effect_of(model, program, inputs[1]) == "agrees"
        assert planted.effect_of(model, program, limit.inputs.args) == limit.effect


@pytest.mark.parametrize("plant", PLANTS)
def test_torch_compile_has_no_limit_since_it_compiles_again(plant):
    model, inputs, _, _ = case(plant, 0)
    compilations = []

    def backend(graph, example):
        compilations.append(graph)
        return graph

    options = {"exporter": "inductor", "exporter_kwargs": {"backend": backend}}
    explore(model, inputs, probe=False, **options)
    unprobed = len(compilations)
    report = explore(model, inputs, **options)

    assert (report.outcome, report.limits) == ("ok", [])
    assert len(compilations) == 2 * unprobed
