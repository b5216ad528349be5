"""Models that are TorchScript already."""

import pytest
import torch
from torch import nn

from tests.exploring import explore, is_marked

pytestmark = pytest.mark.filterwarnings("ignore")  # TorchScript is deprecated.

SETS = [torch.ones(2, 3), -torch.ones(4, 3)]  # One for each side of the branch.


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x, times: int = 2, scale: float = 0.5):
        return self.linear(x) * times if x.sum() > 0 else x * scale


class Gamma(nn.Module):
    def forward(self, x):
        return torch.lgamma(x)  # <- fault


class Pool(nn.Module):
    def forward(self, x):
        return nn.functional.avg_pool2d(x, 3, 2, 1, divisor_override=2)


def gate(x):
    return x * 2 if x.sum() > 0 else -x


def scripted():
    return torch.jit.script(Gate().eval())


def reloaded(tmp_path):
    torch.jit.save(scripted(), tmp_path / "model.pt")
    return torch.jit.load(tmp_path / "model.pt")


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda _: scripted(), "Gate"),
        (reloaded, "Gate"),
        (lambda _: torch.jit.freeze(scripted()), "Gate"),
        (lambda _: torch.jit.trace(nn.Linear(3, 3).eval(), SETS[0]), "Linear"),
        (lambda _: torch.jit.script(gate), "gate"),
    ],
)
def test_it_exports_with_its_branches(build, name, tmp_path):
    report = explore(build(tmp_path), SETS, exporter="torch_script")

    assert (report.outcome, report.compared, report.model) == ("ok", True, name)
    assert "never called" not in {module.status for module in report.modules.values()}


def test_its_arguments_have_their_names():
    sets = [{"scale": 3.0, "x": x} for x in SETS]
    spec = {"x": {0: "batch"}, "scale": None}

    report = explore(scripted(), sets, exporter="torch_script", dynamic_shapes=spec)

    assert report.outcome == "ok"
    assert [each.name for each in report.program.graph.input] == ["x", "times", "scale"]


def test_an_unsupported_operator_has_its_line():
    model = torch.jit.script(nn.Sequential(nn.Tanh(), Gamma()).eval())

    (culprit,) = explore(model, SETS, exporter="torch_script").culprits

    assert (culprit.op, is_marked(culprit)) == ("aten.lgamma", True)


def test_a_mismatch_points_to_the_unscripted_model():
    model = torch.jit.script(nn.Sequential(nn.Tanh(), Pool()).eval())

    report = explore(model, torch.rand(1, 2, 8, 8), exporter="torch_script")

    assert report.outcome == "mismatch"
    assert "scripted or traced from" in report.culprits[0].advice


@pytest.mark.parametrize("exporter", ["fx", "onnx", "inductor"])
def test_other_exporters_are_said_not_to_take_it(exporter):
    report = explore(scripted(), SETS, exporter=exporter)

    (culprit,) = report.culprits
    assert (report.outcome, culprit.module) == ("export_failed", "")
    assert f"which {report.exporter_title} does not take" in culprit.reason
    assert not report.rest_exports


@pytest.mark.parametrize("exporter", ["fx", "torch_script"])
def test_a_scripted_part_of_a_python_model_is_the_culprit(exporter):
    model = nn.Sequential(nn.Tanh(), scripted()).eval()

    (culprit,) = explore(model, SETS, exporter=exporter).culprits

    assert culprit.module == "1"
    assert "inside a Python one" in culprit.reason


def test_a_scripted_method_is_refused():
    with pytest.raises(TypeError, match="Pass the module"):
        explore(scripted().forward, SETS, exporter="torch_script")
