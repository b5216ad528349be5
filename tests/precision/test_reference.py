"""The option ``reference``: a model against its float original."""

import copy

import pytest
from torch import nn
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_
from torchao.quantization.utils import compute_error

import fxwidgets
from tests.exploring import explore, fingerprint, quietly
from tests.precision.models import mlp, rows
from tests.scripts import run_reproducer


def quantized(model, in_float=()):
    def is_chosen(module, path):
        return isinstance(module, nn.Linear) and path not in in_float

    small = copy.deepcopy(model)
    quantize_(small, Int8DynamicActivationInt8WeightConfig(), filter_fn=is_chosen)
    return small


def test_a_half_model_is_measured_against_the_original():
    model, x = mlp(), rows().half()
    small = copy.deepcopy(model).half()
    before = fingerprint(model), fingerprint(small)
    report = explore(small, x, reference=model)
    assert report.outcome == "ok"
    whole = float(compute_error(model(x.float()), small(x).float()))
    assert report.groups[0].differences[0].sqnr == pytest.approx(whole, abs=0.01)
    given = model[:2](x.float())
    own = compute_error(model[2](given), small[2](given.half()).float())
    inherited = compute_error(model[2](given), small[:3](x).float())
    noise = report.modules["2"].noise
    assert (noise.own, noise.inherited) == pytest.approx(
        [float(own), float(inherited)], abs=0.01
    )
    assert (fingerprint(model), fingerprint(small)) == before


@pytest.mark.slow
def test_following_the_advice_on_a_quantized_model_makes_it_pass(tmp_path):
    model = mlp(outliers=[2])
    (found,) = explore(quantized(model), rows(), reference=model).culprits
    assert (found.module, found.kind) == ("4", "precision")
    assert "AssertionError: The SQNR is" in run_reproducer(found, tmp_path).stderr
    assert explore(quantized(model, ["4"]), rows(), reference=model).outcome == "ok"


def test_an_overflow_blames_every_module_that_holds_the_value():
    model = mlp(outliers=[2])
    model[2].bias[0] = 1e5
    report = explore(copy.deepcopy(model).half(), rows().half(), reference=model)
    assert [each.module for each in report.culprits] == ["2", "3", "4"]


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Identity()

    def forward(self, x):
        x = self.inner(x) * 1000
        return x * x.square().mean(-1, keepdim=True).rsqrt()


def test_what_is_lost_in_a_callers_own_code_blames_the_caller():
    model = nn.Sequential(mlp(), Norm(), nn.Tanh()).eval()
    small, x = copy.deepcopy(model).half(), rows().half()
    report = quietly(fxwidgets.repair, small, x, reference=model)
    assert [each.module for each in report.culprits] == ["1"]
    assert [each.result for each in report.attempts] == ["declined"]


def test_a_reference_that_raises_is_a_limit():
    report = explore(mlp(), rows(), reference=nn.Linear(3, 3))
    (limit,) = report.limits
    assert limit.text == "The reference was not compared"
    assert "mat1 and mat2" in limit.evidence
