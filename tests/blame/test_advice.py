"""Rewriting each faulty module as its advice says makes the export pass."""

from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch
from torch import nn

from tests import export_cases as faulty
from tests import more_cases, tiny_models
from tests.exploring import explore
from tests.export_cases import WIDTH, Net, seeded
from tests.more_cases import ONNX, SCRIPT, STRICT


class WhereLimiter(faulty.PeakLimiter):
    def forward(self, x):
        x = self.proj(x)
        peak = x.abs().max()
        return torch.where(peak > 1.0, x / peak, x)


class CheckedFinite(nn.Module):
    def forward(self, x):
        torch._check(torch.isfinite(x).all().item())
        return x.relu()


class SelectingRouter(faulty.HardRouter):
    def forward(self, x):
        index = self.gate(x).mean(dim=(0, 1)).argmax()
        options = [expert(x) for expert in self.experts]
        return torch.stack(options).index_select(0, index.view(1))[0]


class MaskedPonder(faulty.Ponder):
    def forward(self, x):
        rounds = (1 + 3 * self.effort(x).sigmoid().mean()).long()
        for done in range(4):
            x = torch.where(done < rounds, self.step(x).tanh(), x)
        return x


class TorchMedian(nn.Module):
    def forward(self, x):
        return x - x.sort(-1).values[..., 3:5].mean(-1, keepdim=True)


class ShapeShift(nn.Module):
    def forward(self, x):
        start = x.new_zeros(x.shape[0], 1, WIDTH)
        return torch.cat([start, x], dim=1).narrow(1, 0, x.shape[1])


class CondDamper(nn.Module):
    def forward(self, x):
        return torch.cond(x.shape[1] > 6, lambda x: 0.5 * x, lambda x: x.tanh(), (x,))


class BufferedFade(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x * (self.calls / (self.calls + 3))


class TensorEnergy(nn.Module):
    def forward(self, x):
        return 4 * x / x.square().sum().sqrt()


class Tripled(nn.Module):
    def forward(self, x):
        return x * 3


class RunningPeakByMask(nn.Module):
    def forward(self, x):
        steps = torch.arange(x.shape[1])
        is_past = (steps[None] <= steps[:, None])[None, :, :, None]
        return x / (1 + (x.abs()[:, None] * is_past).max(2).values)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("broken", "fixed", "words", "options"),
    [
        (faulty.PeakLimiter, WhereLimiter, "torch.where", {}),
        (faulty.FiniteCheck, CheckedFinite, "torch._check", {}),
        (faulty.HardRouter, SelectingRouter, "index_select", {}),
        (faulty.Ponder, MaskedPonder, "fixed number of times", {}),
        (faulty.MedianCentre, TorchMedian, "torch operators", {}),
        (faulty.ShiftRight, ShapeShift, "x.shape[i]", {}),
        (faulty.LongInputDamper, CondDamper, "torch.cond", {}),
        (faulty.FadeIn, BufferedFade, "register_buffer", {}),
        (faulty.EnergyScale, TensorEnergy, "drop `.item()`", SCRIPT),
        (more_cases.WritesData, Tripled, "new tensor", SCRIPT),
        (faulty.RunningPeak, RunningPeakByMask, "other operators", SCRIPT),
    ],
)
def test_rewriting_a_module_as_advised_gives_ok(broken, fixed, words, options):
    (culprit,) = explore(*seeded(lambda: Net(broken()))(), **options).culprits
    assert words in culprit.advice

    report = explore(*seeded(lambda: Net(fixed()))(), **options)
    assert (report.outcome, report.compared) == ("ok", True)


def test_registering_the_dataclasses_as_advised_gives_ok():
    @dataclass
    class Given:
        x: torch.Tensor

    @dataclass
    class Made:
        y: torch.Tensor

    def model(given):
        return Made(given.x + 1)

    inputs = (Given(torch.ones(2)),)
    culprits = explore(model, inputs).culprits
    assert [culprit.kind for culprit in culprits] == ["input-class", "output-class"]
    for cls, culprit in zip((Given, Made), culprits, strict=True):
        assert "register_dataclass" in culprit.advice
        torch.export.register_dataclass(
            cls, serialized_type_name=f"tests.{culprit.kind}"
        )
    assert explore(model, inputs).outcome == "ok"


def test_a_named_tuple_in_place_of_a_class_gives_ok():
    class Pair(NamedTuple):
        left: torch.Tensor
        right: torch.Tensor

    inputs = [(Pair(torch.ones(n), torch.ones(n)),) for n in (2, 3)]
    report = explore(lambda pair: Pair(pair.right, pair.left + 1), inputs)
    assert report.outcome == "ok"


def test_registering_a_fake_kernel_as_advised_gives_ok():
    @torch.library.custom_op("advice::halve", mutates_args=())
    def halve(x: torch.Tensor) -> torch.Tensor:
        return x / 2

    def model(x):
        return halve(x)

    (culprit,) = explore(model, torch.ones(2)).culprits
    assert culprit.op == "advice.halve"
    assert "register_fake" in culprit.advice
    torch.library.register_fake("advice::halve")(lambda x: torch.empty_like(x))
    assert explore(model, torch.ones(2)).outcome == "ok"


def test_non_strict_export_as_advised_gives_ok():
    model, inputs = seeded(lambda: Net(more_cases.Prints()))()
    assert "strict=False" in explore(model, inputs, **STRICT).culprits[0].advice
    assert explore(model, inputs, exporter_kwargs={"strict": False}).outcome == "ok"


def test_returning_an_updated_argument_as_advised_gives_ok():
    model, inputs = seeded(more_cases.Remembers, more_cases.with_memory)()
    assert "Return the updated" in explore(model, inputs).culprits[0].advice
    assert explore(lambda x, memory: (model(x, memory), memory), inputs).outcome == "ok"


@pytest.mark.slow
def test_eager_attention_as_advised_gets_t5_past_its_view():
    inputs = tiny_models.token_sets()

    culprits = explore(tiny_models.t5_encoder(), inputs, **ONNX).culprits

    # The second layer fails only because the first one's bias requires gradients.
    assert [(c.module, c.kind) for c in culprits] == [
        (f"encoder.block.{i}.layer.0.SelfAttention", "view-layout") for i in (0, 1)
    ]
    assert 'attn_implementation="eager"' in culprits[0].advice

    model = tiny_models.t5_encoder(attn_implementation="eager")
    assert explore(model, inputs, **ONNX).outcome == "ok"
