"""ONNX models that are right for the example's sizes, and not for others."""

import re

import pytest
import torch
import torch.nn.functional as F

from fxwidgets.checking.check import export_and_check
from fxwidgets.checking.context import run_context
from fxwidgets.checking.options import Options
from fxwidgets.checking.request import ExportRequest
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.eager.shape_specs import varying_axes
from fxwidgets.targets.onnx.advice import adaptive_pooling_advice
from fxwidgets.targets.onnx.searches.named_node import raising_node
from fxwidgets.targets.onnx.session import ort_message
from fxwidgets.targets.onnx.torch_script import OnnxTorchScript
from fxwidgets.targets.registry import graph_target
from fxwidgets.values.inputs import InputSet
from tests.bisection.planted import Step, around, sample
from tests.exploring import explore, is_marked

WITH_ONE = [sample(2, 4, 8), sample(1, 6, 8)]


def pooling_as_advised(advice, bins):
    """The statements of the advice, as a function of ``x``."""
    statements = [code for code in re.findall("`(.*?)`", advice) if " = " in code]

    def pool(x):
        names = {"torch": torch, "x": x, "m": bins}
        exec("\n".join(statements), names)
        return names["pooled"]

    return pool


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pool", "lengths", "outcome"),
    [
        (F.adaptive_avg_pool1d, (10, 6), "run_failed"),
        (F.adaptive_max_pool1d, (6, 10), "mismatch"),
    ],
)
def test_adaptive_pooling_is_blamed_with_the_assertion_and_exports_as_advised(
    pool, lengths, outcome
):
    def pooled(x):
        return pool(x.sin(), 3).cos()  # <- fault

    inputs = [sample(2, 4, length) for length in lengths]
    report = explore(Step(pooled), inputs, exporter="onnx", probe=False)
    (culprit,) = report.culprits
    assert (report.outcome, culprit.kind) == (outcome, "specialised")
    assert "adaptive" in culprit.op
    assert "Mod(x.shape[2],3)" in culprit.reason
    assert is_marked(culprit)
    fixed = Step(pooling_as_advised(culprit.advice, 3))
    assert explore(fixed, inputs, exporter="onnx", probe=False).outcome == "ok"


@pytest.mark.parametrize("pool", [F.adaptive_avg_pool1d, F.adaptive_max_pool1d])
def test_the_advised_pooling_gives_torch_s_results(pool):
    for bins in (1, 3, 4):
        advised = pooling_as_advised(adaptive_pooling_advice(pool.__name__), bins)
        for x in (sample(2, 3, length) for length in range(1, 12)):
            torch.testing.assert_close(advised(x), pool(x, bins))


def squeezes_the_batch(x):
    y = x.mean(2, keepdim=True).squeeze()  # <- fault
    y = y.exp()
    y = y + 1
    return y.t()


def squeezes_a_batch_of_one(x):
    y = x.squeeze(0)  # <- fault
    return y.exp().transpose(-1, -2) @ y


@pytest.mark.slow
@pytest.mark.parametrize("function", [squeezes_the_batch, squeezes_a_batch_of_one])
def test_a_rank_that_changes_is_blamed_where_it_changes(function):
    (culprit,) = explore(Step(function), WITH_ONE, exporter="onnx").culprits
    assert (culprit.kind, culprit.op) == ("size-branch", "aten.squeeze")
    assert "`x.squeeze(-1)`" in culprit.advice
    assert is_marked(culprit)


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["onnx", "torch_script"])
def test_naming_the_squeezed_axis_as_advised_gives_ok(exporter):
    def named(x):
        return (x.mean(2, keepdim=True).squeeze(-1).exp() + 1).t()

    assert named(WITH_ONE[0]).equal(squeezes_the_batch(WITH_ONE[0]))
    assert (
        explore(Step(named), WITH_ONE, exporter=exporter, probe=False).outcome == "ok"
    )


def keeps_a_size(x):
    rows = x.exp()
    return rows.reshape(int(x.shape[0]), int(x.shape[1]), 8).sin()  # <- fault


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (squeezes_the_batch, ("size-branch", "onnx.Squeeze", "rank 1 on input set 1")),
        (keeps_a_size, ("specialised", "onnx.Reshape", "requested shape:{2,4,8}")),
    ],
)
def test_the_node_that_raises_in_a_traced_model_has_a_line(function, expected):
    model, sets = around(function), [InputSet((x,), {}) for x in WITH_ONE]
    targets = OnnxTorchScript(), graph_target()
    context = run_context(
        ModelRunner(model, sets), *targets, Options(), DiagnosticLog()
    )
    input_sets = dict(enumerate(sets))
    request = ExportRequest.dynamic(model, input_sets, varying_axes(sets))
    result = export_and_check(context, request)
    (culprit,) = raising_node(result.program, result.error, input_sets, context)
    assert (culprit.module, culprit.kind, culprit.op) == ("1", *expected[:2])
    assert expected[2] in culprit.reason
    assert is_marked(culprit)


def test_onnxruntime_s_message_keeps_the_axis_that_it_names():
    error = RuntimeError(
        "[ONNXRuntimeError] : 2 : INVALID_ARGUMENT : Got invalid dimensions for input: "
        "x for the following indices\n index: 1 Got: 6 Expected: 4\n Please fix it."
    )
    assert ort_message(error) == (
        "Got invalid dimensions for input: x for the following indices index: 1 Got: 6 "
        "Expected: 4 Please fix it."
    )
