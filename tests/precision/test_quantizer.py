"""The option ``quantizer``: its verdict, its passes, and faults that are not noise."""

import pytest
import torch
from torch import nn
from torchao.quantization import Int8WeightOnlyConfig
from torchao.quantization.pt2e.quantizer.x86_inductor_quantizer import (
    X86InductorQuantizer,
)

from tests.exploring import explore, fingerprint, is_marked
from tests.precision.models import mlp, plain_sqnr, rows, x86_quantizer
from tests.scripts import run_reproducer


@pytest.fixture(scope="module")
def healthy():
    return explore(mlp(), [rows(), rows(8, seed=1)], quantizer="int8")


def test_a_healthy_model_passes_at_other_sizes_with_no_limit(healthy):
    assert (healthy.outcome, healthy.limits, healthy.bisections) == ("ok", [], [])
    assert len(healthy.groups[0].checked[0].sizes) > 2
    assert "Quantised with int8: 4 layers." in healthy.notes
    assert any("judged also calibrated" in note for note in healthy.notes)
    assert "torchao" in healthy.versions


def test_the_program_is_quantised_and_the_figures_are_its_own(healthy):
    expected, actual = mlp()(rows()), healthy.program.module()(rows())
    found = healthy.groups[0].differences[0]
    cosine = torch.cosine_similarity(expected.flatten(), actual.flatten(), 0)
    assert any(t.dtype == torch.int8 for t in healthy.program.state_dict.values())
    assert found.cosine == pytest.approx(float(cosine), abs=1e-6)
    assert found.top1 == (expected.argmax(1) == actual.argmax(1)).float().mean()


def test_each_step_is_a_pass_with_its_diff(healthy):
    diffs = {p.name: str(p.diff) for p in healthy.passes if p.stage == "quantisation"}
    assert "HistogramObserver" in diffs["prepare_pt2e"]
    assert f"{float(torch.cat([rows(), rows(8, 1)]).max()):.4g})" in diffs["calibrate"]
    assert "quantize_per_tensor" in diffs["convert_pt2e"]


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_the_users_quantizer_is_the_one_that_runs(is_dynamic):
    quantizer = x86_quantizer("0", is_dynamic=is_dynamic)
    report = explore(mlp(), rows(), quantizer=quantizer)
    expected = pytest.approx(plain_sqnr(mlp(), rows(), quantizer), abs=0.01)
    assert report.groups[0].differences[0].sqnr == expected
    assert report.modules[""].noise.inherited == expected


@pytest.mark.parametrize(
    ("exporter", "layers"), [("executorch", ["2", "4"]), ("onnx", ["4"])]
)
@pytest.mark.slow
def test_other_targets_name_the_layers_too(exporter, layers):
    model = mlp(outliers=[2])
    report = explore(model, rows(), exporter=exporter, quantizer="int8", min_sqnr=10)
    assert [each.module for each in report.culprits] == layers
    assert report.bisections[0].steps[-1].result == "pass"


def test_it_is_a_limit_if_nothing_is_quantised():
    report = explore(nn.Tanh().eval(), rows(), quantizer="int8")
    assert [each.text for each in report.limits] == ["Nothing is quantised"]


class Longer(nn.Module):
    def forward(self, x):
        return -x if x.shape[0] > 100 else x  # <- fault


def test_a_branch_on_a_size_is_still_a_limit():
    model = nn.Sequential(mlp(), Longer()).eval()
    (limit,) = explore(model, [rows(), rows(8)], quantizer="int8").limits
    assert is_marked(limit)


def test_noise_at_another_size_is_no_limit():
    sets = [rows(), rows(32)]
    ratios = explore(mlp(), sets, quantizer="int8", probe=False).groups[0].differences
    least = min(each.sqnr for each in ratios) - 0.001  # Some probe is noisier.
    report = explore(mlp(), sets, quantizer="int8", min_sqnr=least)
    assert (report.outcome, report.limits) == ("ok", [])


class Gate(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x  # <- fault


class Counter(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls  # <- fault


@pytest.mark.parametrize(
    ("faulty", "kind"), [(Gate, "value-branch"), (Counter, "python-state")]
)
def test_a_fault_of_the_float_export_is_not_taken_for_noise(faulty, kind):
    model = nn.Sequential(mlp(), faulty()).eval()
    (found,) = explore(model, rows(), quantizer="int8").culprits
    assert (found.module, found.kind) == ("1", kind)
    assert "prepare_pt2e" not in found.reproducer()


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total += self.layers(x).mean(0)
        return self.total.clone()


def test_calibration_does_not_advance_a_models_state():
    model = Total().eval()
    before, report = fingerprint(model), explore(model, rows(), quantizer="int8")
    assert report.outcome == "ok"
    assert fingerprint(model) == before


class Refusing(X86InductorQuantizer):
    def annotate(self, model):
        raise NotImplementedError("not today")


@pytest.mark.slow
def test_a_quantizer_that_raises_is_the_culprit(tmp_path):
    report = explore(mlp(), rows(), quantizer=Refusing)
    (found,) = report.culprits
    assert (report.outcome, found.kind) == ("export_failed", "failed-pass")
    assert report.passes[found.pass_index].name == found.pass_name == "prepare_pt2e"
    assert "NotImplementedError: not today" in run_reproducer(found, tmp_path).stderr


def mishandling_int8(module, args, *, kwargs, dynamic_shapes):
    """A back end whose `tanh` is wrong after a quantised layer."""
    program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    graph = program.module()
    if "quantize_per" in str(graph.graph):
        for node in graph.graph.find_nodes(
            op="call_function", target=torch.ops.aten.tanh.default
        ):
            node.target = torch.ops.aten.cos.default
    graph.recompile()
    return graph


def test_a_back_end_that_is_wrong_only_on_integers_is_not_taken_for_noise():
    model = nn.Sequential(mlp(), nn.Sequential(nn.Linear(4, 4), nn.Tanh())).eval()
    report = explore(model, rows(), quantizer="int8", exporter=mishandling_int8)
    assert "Without quantisation, the export passes." in report.notes
    assert report.culprits
    assert all(
        c.module.startswith("1") and c.kind != "precision" for c in report.culprits
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"quantizer": "int4"}, ValueError, "not 'int4'"),
        ({"quantizer": 8}, TypeError, "PT2E Quantizer"),
        ({"quantizer": lambda: None}, TypeError, "returned None"),
        ({"quantizer": lambda model: None}, TypeError, "with no argument"),
        ({"quantizer": Int8WeightOnlyConfig()}, TypeError, "reference=model"),
        ({"quantizer": "int8", "atol": 0.1}, ValueError, "Set only `min_sqnr`"),
        ({"quantizer": "int8", "exporter": "torch_script"}, ValueError, "cannot take"),
        ({"min_sqnr": "20"}, TypeError, "number of decibels"),
        ({"min_sqnr": float("nan")}, ValueError, "finite"),
        ({"reference": "model.pt"}, TypeError, "reference must be another model"),
    ],
)
def test_misuse_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        explore(mlp(), rows(), **options)


def test_a_model_with_no_weights_is_refused():
    with pytest.raises(ValueError, match="Load the weights"):
        explore(mlp().to("meta"), rows(), quantizer="int8")
