"""Which layers must stay in float, checked against plain torchao."""

import random

import pytest
import torch
from torch import nn

import fxwidgets
from tests.exploring import explore, fingerprint, is_marked, quietly
from tests.precision.models import (
    mlp,
    plain_sqnr,
    rows,
    x86_quantizer,
    xnnpack_quantizer,
)
from tests.scripts import run_reproducer


def blamed(report):
    return [each.module for each in report.culprits]


@pytest.fixture(scope="module")
def noisy():
    return explore(mlp(outliers=[2]), rows(), quantizer="int8")


def test_int8_blames_the_edge_with_an_outlier_and_no_other_layer():
    torch.manual_seed(0)
    layers = [nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
    model.requires_grad_(False).eval()
    model[2].bias[0], model[4].weight[:, 0] = 300, 0
    report = explore(model, torch.randn(64, 16), quantizer="int8")
    assert set() < {*blamed(report)} <= {"2", "3", "4"}


@pytest.mark.parametrize("seed", range(4))
def test_an_outlier_on_a_random_edge_is_found(seed):
    draw = random.Random(seed)
    depth, channel = draw.randint(3, 6), draw.randrange(32)
    edge = 2 * draw.randrange(depth - 1)
    model, x = mlp(depth, [edge], channel), rows(seed=seed)
    # XNNPACK's quantizer rounds a layer's output too, so the edge has two owners.
    quantizer, owners = [("int8", [edge + 2]), (xnnpack_quantizer, [edge, edge + 2])][
        seed % 2
    ]
    report = explore(model, x, quantizer=quantizer)
    assert blamed(report) == [*map(str, owners)]
    assert all(f"at index {channel} of axis 1" in c.reason for c in report.culprits)


def test_every_figure_is_what_plain_torchao_gives(noisy):
    model, x = mlp(outliers=[2]), rows()
    before, after = (plain_sqnr(model, x, x86_quantizer(*f)) for f in ([], ["4"]))
    assert before < 20 < after
    assert noisy.outcome == "mismatch"
    assert noisy.groups[0].differences[0].sqnr == pytest.approx(before, abs=0.01)
    confirmed = noisy.bisections[0].steps[-1]
    assert confirmed.summary == "Quantising again with 4 in float"
    assert confirmed.differences[0].sqnr == pytest.approx(after, abs=0.01)
    assert noisy.modules["4"].noise.gain == pytest.approx(after - before, abs=0.01)


def test_a_modules_own_noise_is_that_of_quantising_it_alone(noisy):
    model, x = mlp(outliers=[2]), rows()
    alone = plain_sqnr(model[6:], model[:6](x), x86_quantizer())
    noise = noisy.modules["6"].noise
    assert noise.own == pytest.approx(alone, abs=0.01)
    assert noise.inherited < 20 < noise.own


def test_a_culprit_has_the_range_that_explains_it(noisy):
    (found,) = noisy.culprits
    given = mlp(outliers=[2])[:4](rows())
    assert (found.kind, found.op) == ("precision", "aten.linear")
    assert found.quantized.values == (0, pytest.approx(float(given.max())))
    assert found.quantized.bulk == (0, pytest.approx(float(given[:, 1:].max())))
    assert found.quantized.step == pytest.approx(float(given.max()) / 255, rel=0.01)


def test_the_other_modules_ran_in_the_export_that_confirmed_it(noisy):
    statuses = [noisy.modules[path].status for path in ("2", "4")]
    assert statuses == ["exported inside its parent", "culprit"]


@pytest.mark.slow
def test_the_reproducer_fails_in_a_fresh_process(noisy, tmp_path):
    ran = run_reproducer(noisy.culprits[0], tmp_path)
    ratio = noisy.groups[0].differences[0].sqnr
    assert f"AssertionError: The SQNR is {ratio:.1f} dB" in ran.stderr


def test_a_saved_report_keeps_the_noise(noisy, tmp_path):
    noisy.save(tmp_path / "report.json")
    loaded = fxwidgets.load_report(tmp_path / "report.json")
    assert loaded.modules["3"].noise == noisy.modules["3"].noise
    assert loaded.culprits[0].quantized == noisy.culprits[0].quantized
    assert str(loaded) == str(noisy)


def test_two_outliers_that_hide_each_other_are_both_found():
    report = explore(mlp(6, outliers=[0, 6]), rows(), quantizer="int8")
    assert blamed(report) == ["2", "8"]


def test_the_worst_input_set_decides():
    tame = rows(32)
    report = explore(mlp(), [tame * 300, tame[:8]], quantizer="int8")
    assert report.outcome == "mismatch"
    assert {c.difference.input_set for c in report.culprits} == {1}


class Attention(nn.Module):
    def forward(self, x):
        keys = torch.cat([x, torch.full_like(x[:, :1], 2000)], 1)
        queries = torch.cat([x, torch.zeros_like(x[:, :1])], 1)
        scores = torch.matmul(queries, keys.T)  # <- fault
        return torch.matmul(scores.tanh(), x)


def with_matmul():
    quantizer = x86_quantizer()
    return quantizer.set_function_type_qconfig(torch.matmul, quantizer.global_config)


def test_one_operator_of_a_module_can_be_the_culprit():
    (found,) = explore(Attention().eval(), rows(), quantizer=with_matmul).culprits
    assert (found.layer, found.op) == (":matmul", "aten.matmul")
    assert is_marked(found)


class Residual(nn.Module):
    """Batch norm, in-place operators, a shared module and a shared scale."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.second, self.third = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1)
        self.relu, self.pool = nn.ReLU(inplace=True), nn.MaxPool2d(2)
        self.head = nn.Linear(128, 5)

    def forward(self, x):
        x = self.relu(self.norm(self.first(x)))
        y = self.third(self.relu(self.second(x)))
        y += x
        return self.head(self.pool(self.relu(y)).flatten(1))


@pytest.mark.parametrize(
    ("quantizer", "layers"),
    [("int8", ["third"]), (xnnpack_quantizer, ["second", "third"])],
)
def test_a_convolutional_model_is_searched_and_left_as_it_was(quantizer, layers):
    torch.manual_seed(0)
    model = Residual().requires_grad_(False).eval()
    model.second.bias[3], model.third.weight[:, 3] = 1000, 0
    x, before = torch.randn(8, 3, 8, 8), fingerprint(model)
    report = explore(model, x, quantizer=quantizer, min_sqnr=25)
    assert blamed(report) == layers
    assert "at index 3 of axis 1" in report.culprits[0].reason
    ratio = report.groups[0].differences[0].sqnr
    assert report.modules[""].noise.inherited == pytest.approx(ratio, abs=0.1)
    assert fingerprint(model) == before


class Gate(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_repair_rewrites_code_and_leaves_the_culprits_in_float():
    model, sets = nn.Sequential(Gate(), mlp(outliers=[2])).eval(), [rows(), rows(9, 1)]
    report = quietly(fxwidgets.repair, model, sets, quantizer="int8")
    assert report.outcome == "ok"
    assert [fix.summary for fix in report.fixes][1:] == ["Leave `1.4` in float."]
    assert [m.path for m in report.modules.records if m.noise.in_float] == ["1.4"]
    script = {}
    exec(report.export_script(), script)
    calls = [((x,), {}) for x in sets]
    program = script["export"](model, sets[0], calibration=calls)
    x = rows(20, seed=2)
    assert torch.equal(program.module()(x), report.program.module()(x))
    assert str(program.graph).count("dequantize_per_channel.default") == 3
