"""Limits that are not about sizes: frozen values, draws, opsets and saving."""

import collections
import dataclasses
import io
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from tests.exploring import explore, is_marked
from tests.limits.planted import Threshold, after_tanh, sets

GENERATOR = np.random.default_rng(0)
Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Scores:
    logits: torch.Tensor


torch.export.register_dataclass(Scores, serialized_type_name="tests.limits.Scores")


class SumsByGraph(nn.Module):
    def forward(self, x, graph):
        count = int(graph.max()) + 1  # <- fault
        return x.new_zeros(count).scatter_add(0, graph, x)


class Limiter(nn.Module):
    def __init__(self, most):
        super().__init__()
        self.most = most

    def forward(self, x):
        return x / 2 if x.abs().max() > self.most else x + 0  # <- fault


class Comparing(nn.Module):
    def forward(self, x):
        return x + 1 if torch.equal(x, x.abs()) else x - 1  # <- fault


class Flipping(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.draw, self.own = draw, random.Random(0)

    def forward(self, x):
        return x.flip(-1) if self.draw(self) < 1e-9 else x + 0


class FlippingByGlobal(nn.Module):
    def forward(self, x):
        return x.flip(-1) if GENERATOR.random() < 1e-9 else x + 0  # <- fault


def traced(model, inputs):
    report = explore(model.eval(), inputs, exporter="torch_script")
    assert report.outcome == "ok"
    return report.limits


def test_a_frozen_count_is_confirmed_by_cutting_the_inputs():
    inputs = [(torch.rand(n), torch.arange(n) * 2 // n) for n in (6, 9)]

    (limit,) = traced(SumsByGraph(), inputs)

    assert (limit.effect, is_marked(limit)) == ("wrong", True)
    assert int(limit.inputs.args[1].max()) != 1


@pytest.mark.parametrize(
    ("module", "effect"),
    [(Limiter(10), "wrong"), (Limiter(1e9), "unchecked"), (Comparing(), "wrong")],
)
def test_a_frozen_branch_is_a_limit_with_static_shapes_too(module, effect):
    (limit,) = traced(nn.Sequential(module), torch.rand(2, 4))

    assert (limit.module, limit.effect, is_marked(limit)) == ("0", effect, True)


def test_a_guard_after_a_frozen_value_is_still_found():
    limits = traced(after_tanh(Limiter(10), Threshold(700)), sets())

    assert {limit.module for limit in limits} == {"1", "2"}


def test_checks_and_constants_that_the_tracer_warns_of_are_no_limit():
    class Careful(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.tensor(2.0))

        def forward(self, x):
            assert not x.isnan().any()
            if x.abs().max() > 1e6:
                raise ValueError("too large")
            return x * self.scale.item() if x.shape[2] == 4 else x

    assert traced(Careful(), sets((2, 8, 4), (3, 16, 4))) == []


@pytest.mark.parametrize(
    "module",
    [
        Flipping(lambda _: random.random()),  # <- fault
        Flipping(lambda _: np.random.rand()),  # <- fault
        Flipping(lambda self: self.own.random()),  # <- fault
        FlippingByGlobal(),
    ],
)
def test_a_draw_that_the_export_froze_is_a_limit(module):
    report = explore(after_tanh(module), sets())

    (limit,) = report.limits
    assert (report.outcome, limit.module, is_marked(limit)) == ("ok", "1", True)


def test_a_draw_that_compiled_code_repeats_is_none():
    model = after_tanh(Flipping(lambda _: random.random()))
    options = {"exporter": "inductor", "exporter_kwargs": {"backend": "eager"}}

    report = explore(model, sets()[0], **options)

    assert (report.outcome, report.limits) == ("ok", [])


@pytest.mark.slow
@pytest.mark.parametrize(("opset", "texts"), [(13, 1), (20, 0)])
def test_an_opset_is_a_limit_if_it_was_not_reached(opset, texts):
    model = nn.Sequential(nn.LayerNorm(4), nn.Mish()).eval()
    options = {"exporter": "onnx", "exporter_kwargs": {"opset_version": opset}}

    report = explore(model, torch.randn(2, 4), **options)

    reached = report.program.model.opset_imports[""]
    text = f"The model needs opset {reached}, though {opset} was asked for"
    assert [limit.text for limit in report.limits] == [text] * texts


def test_a_class_that_saving_refuses_is_named():
    report = explore(lambda x: {"pair": Pair(x + 1, x * 2)}, torch.randn(2))

    (limit,) = report.limits
    assert (limit.effect, "`Pair`" in limit.text) == ("refused", True)
    with pytest.raises(NotImplementedError, match="Pair"):
        torch.export.save(report.program, io.BytesIO())


@pytest.mark.slow
def test_a_class_that_a_fresh_process_lacks_is_named(tmp_path):
    report = explore(lambda x: Scores(x + 1), torch.randn(2))
    torch.export.save(report.program, tmp_path / "model.pt2")

    code = "import sys, torch; torch.export.load(sys.argv[1])"
    command = [sys.executable, "-c", code, tmp_path / "model.pt2"]
    loading = subprocess.run(command, capture_output=True, text=True, check=False)

    (limit,) = report.limits
    assert "must first register `Scores`" in limit.text
    assert "tests.limits.Scores in pytree is not registered" in loading.stderr


def test_a_graph_that_saving_refuses_is_a_limit():
    def exporter(module, args, *, kwargs, dynamic_shapes):
        program = torch.export.export(module, args)
        for node in program.graph.nodes:
            node.meta["custom"] = {"owner": object()}
        return program

    report = explore(nn.Tanh().eval(), torch.randn(2), exporter=exporter)

    assert [limit.effect for limit in report.limits] == ["refused"]
    with pytest.raises(Exception, match="serializ"):
        torch.export.save(report.program, io.BytesIO())
