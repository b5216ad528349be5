"""``exporter="aoti"``. Each compile takes many seconds, so the tests count them."""

from unittest import mock

import pytest
import torch
from torch import nn
from torch._inductor.codecache import AotCodeCompiler

from tests.exploring import explore, is_marked
from tests.scripts import run_export_script, run_reproducer
from tests.targets.onnx_runs import blamed

SETS = [torch.linspace(-2, 2, 8 * n).view(n, 8).sin() for n in (3, 5)]
RELU_BUG = "cpp.inject_relu_bug_TESTING_ONLY"


def compiled(model, inputs=SETS, **exporter_kwargs):
    """The report, and the number of packages that it took."""
    with mock.patch.object(
        AotCodeCompiler, "compile", wraps=AotCodeCompiler.compile
    ) as compiler:
        options = {"exporter": "aoti", "exporter_kwargs": exporter_kwargs}
        return explore(model.eval(), inputs, **options), compiler.call_count


def stock():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2)).eval()


@pytest.mark.slow
def test_a_healthy_model_takes_one_compile_and_its_package_and_script_work(tmp_path):
    package = tmp_path / "model.pt2"
    report, compiles = compiled(stock(), package_path=package)

    assert (report.outcome, report.limits, compiles) == ("ok", [], 1)
    assert len(report.groups[0].checked[0].sizes) > 2
    assert "Inductor post-grad" in {each.stage for each in report.passes}
    assert explore(stock(), SETS, artifact=package).outcome == "ok"
    other_weights = stock().requires_grad_(False)
    other_weights[2].bias += 1
    assert explore(other_weights, SETS, artifact=package).outcome == "mismatch"

    other = torch.randn(9, 8)
    ran = run_export_script(report, stock(), SETS[0], other, "program(other)", tmp_path)
    assert ran.returncode == 0, ran.stderr


class Rectifier(nn.Module):
    def forward(self, x):
        x = x.sin()
        return x.relu()  # <- fault


@pytest.mark.slow
def test_a_wrong_kernel_is_found_with_one_more_compile(tmp_path):
    model = nn.Sequential(stock(), Rectifier(), nn.Tanh(), Rectifier())
    report, compiles = compiled(model, inductor_configs={RELU_BUG: "accuracy"})

    assert blamed(report)[:2] == [("wrong-operator", m, "aten.relu") for m in "13"]
    assert all(map(is_marked, report.culprits))
    assert compiles <= 3
    assert "not close" in run_reproducer(report.culprits[0], tmp_path).stderr


class Gate(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x  # <- fault


def test_a_fault_of_capture_takes_no_compile():
    report, compiles = compiled(nn.Sequential(stock(), Gate()))

    assert (blamed(report), compiles) == ([("value-branch", "1", None)], 0)
    assert "Nothing was compiled." in report.notes
    assert not report.rest_exports


def refuse_relu(graph):
    if graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default):
        raise NotImplementedError("This chip has no relu.")


@pytest.mark.slow
def test_an_unsupported_operator_takes_no_compile(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), Rectifier())
    configs = {"post_grad_custom_post_pass": refuse_relu}
    report, compiles = compiled(model, inductor_configs=configs)

    assert (blamed(report), compiles) == ([("operator-crash", "1", "aten.relu")], 0)
    assert is_marked(report.culprits[0])
    assert "no relu" in run_reproducer(report.culprits[0], tmp_path).stderr


def test_a_missing_compiler_is_said_before_the_model_runs():
    model = mock.Mock(side_effect=AssertionError)
    options = {"inductor_configs": {"cpp.cxx": ("no-such-compiler",)}}

    with pytest.raises(FileNotFoundError, match=r"needs a C\+\+ compiler"):
        explore(lambda x: model(x), SETS, exporter="aoti", exporter_kwargs=options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"inductor_configs": {"max_autotun": 1}}, TypeError, "mean 'max_autotune'"),
        ({"inductor_configs": "fast"}, TypeError, "must be a dict"),
        ({"package_path": "model.so"}, ValueError, "end in .pt2"),
        ({"package_path": "no/such/model.pt2"}, FileNotFoundError, "no such folder"),
    ],
)
def test_a_bad_option_is_refused_before_any_compile(options, error, message):
    with pytest.raises(error, match=message):
        compiled(stock(), **options)
