"""No module is blamed for what a stubbed module inside it holds or returns."""

import warnings

import pytest
import torch
from torch import nn
from torch.ao.nn import quantized

from tests import field_cases
from tests.exploring import explore, fingerprint
from tests.export_cases import PeakLimiter

pytestmark = pytest.mark.slow

INPUTS = [torch.ones(2, 8), torch.ones(3, 8)]


def dynamic_linear():
    return quantized.dynamic.Linear(8, 8)


class Sparse(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.eye(8).to_sparse_csr(), requires_grad=False)

    def forward(self, x):
        return (self.weight @ x.T).T


class ReadsWeight(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = dynamic_linear()

    def forward(self, x):
        return self.proj(x) / len(self.proj.weight())


def nested(build):
    """Two levels of healthy ancestors around the parts, and a later fault."""
    with warnings.catch_warnings(action="ignore"):
        inner = nn.Sequential(nn.Sequential(nn.Tanh(), *build()), nn.Linear(8, 8))
        return nn.Sequential(inner, PeakLimiter()).eval()


@pytest.mark.parametrize(
    ("build", "exporter"),
    [
        (lambda: [dynamic_linear()], "fx"),
        (lambda: [dynamic_linear()], "onnx"),
        (lambda: [dynamic_linear(), dynamic_linear()], "fx"),
        (lambda: [torch.jit.script(nn.Sequential(nn.Linear(8, 8)))], "fx"),
        (lambda: [Sparse()], "fx"),
    ],
    ids=["quantised", "quantised-onnx", "two quantised", "scripted", "sparse"],
)
def test_the_search_gets_past_a_module_whose_weights_break_the_export(build, exporter):
    model = nested(build)
    members = [{**vars(module)} for module in model.modules()]

    report = explore(model, INPUTS, exporter=exporter)

    special = {f"0.0.{index}" for index in range(1, len(model[0][0]))}
    assert {culprit.module for culprit in report.culprits} == {*special, "1"}
    assert report.rest_exports
    for module, before in zip(model.modules(), members, strict=True):
        assert {k: id(v) for k, v in vars(module).items()} == {
            k: id(v) for k, v in before.items()
        }


def test_a_module_that_cannot_be_stubbed_is_the_last_culprit_on_its_path():
    report = explore(nested(lambda: [ReadsWeight()]), INPUTS)

    assert [culprit.module for culprit in report.culprits] == ["0.0.1.proj"]
    assert report.rest_exports is None
    assert any("The search is incomplete" in note for note in report.notes)


def test_a_stub_that_returns_a_quantised_tensor_blames_no_ancestor():
    def static():
        scaled = quantized.Quantize(0.1, 128, torch.quint8)
        return [scaled, quantized.Linear(8, 8), quantized.DeQuantize()]

    report = explore(nested(static), INPUTS)

    assert report.culprits
    assert not {"", "0", "0.0"} & {culprit.module for culprit in report.culprits}


def test_a_layer_and_its_caller_are_both_blamed_for_a_packed_sequence():
    case = next(c for c in field_cases.CASES if c.name == "packed_lstm")
    model, inputs = case.build()
    before = fingerprint(model)

    report = explore(model, inputs)

    assert [c.module for c in report.culprits] == ["inner.core.rnn", "inner.core"]
    assert fingerprint(model) == before
