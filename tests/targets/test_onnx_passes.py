"""Passes that change the results: the user's, the exporter's and onnxruntime's."""

import onnx_ir as ir
import onnxruntime as ort
import pytest
import torch
from onnx_ir.passes import common
from onnxscript import opset18 as op

from fxwidgets import explore
from tests.bisection.planted import around, sample
from tests.targets.onnx_runs import (
    INPUTS,
    assert_reproduces,
    blamed,
    explored,
    line_of,
)

aten = torch.ops.aten


def wave(x):
    shifted = x.cos()
    return shifted.tanh() + x.cos()


def test_a_wrong_fx_pass_among_good_ones_is_named():
    def tidy(graph_module):
        graph_module.graph.eliminate_dead_code()

    def swap(graph_module):
        for node in graph_module.graph.find_nodes(
            op="call_function", target=aten.tanh.default
        ):
            node.target = aten.sigmoid.default
        graph_module.recompile()

    report = explore(around(wave), INPUTS, passes=[tidy, swap, tidy], progress=False)
    assert [culprit.pass_name for culprit in report.culprits] == ["swap"]
    (search,) = [search for search in report.bisections if search.over == "passes"]
    steps = search.to_frame()
    assert steps[steps.result != "pass"].start.tolist() == ["swap"]


class TanhAsSigmoid(ir.passes.InPlacePass):
    def call(self, model):
        for node in model.graph:
            if node.op_type == "Tanh":
                node.op_type = "Sigmoid"
        return ir.passes.PassResult(model, True)


@pytest.mark.slow
def test_a_wrong_onnx_pass_among_good_ones_is_named_with_its_node():
    def exporter(module, args, **options):
        program = torch.onnx.export(
            module, args, optimize=False, verbose=False, **options
        )
        ir.passes.Sequential(
            common.CommonSubexpressionEliminationPass(),
            TanhAsSigmoid(),
            common.LiftConstantsToInitializersPass(size_limit=0),
        )(program.model)
        return program

    report = explored(wave, exporter=exporter)
    (culprit,) = report.culprits
    assert (culprit.pass_name, culprit.op) == ("TanhAsSigmoid", "aten.tanh")
    assert line_of(culprit) == "return shifted.tanh() + x.cos()"
    assert report.passes[culprit.pass_index].name == "TanhAsSigmoid"


@pytest.mark.slow
def test_a_rewrite_that_drops_a_tiny_addend_is_named_and_can_be_turned_off(tmp_path):
    model = around(lambda x: (x * 1e-9 + 1e-9) * 1e9)
    (culprit,) = explored(model).culprits
    assert (culprit.pass_name, culprit.op) == ("RewritePass", "aten.add")
    assert "optimize=False" in culprit.advice
    assert explored(model, optimize=False).outcome == "ok"
    assert_reproduces(culprit, tmp_path)


@pytest.mark.slow
def test_a_rewrite_that_leaves_an_invalid_model_is_named():
    model = around(
        lambda x: x.clamp(0.5, 1.0).clamp(-1.0, 0.2) + x.clamp(0.1, 2.0).clamp(0.0, 1.0)
    )
    report = explored(model)
    assert report.outcome == "run_failed"
    assert [(c.kind, c.pass_name, c.module) for c in report.culprits] == [
        ("failed-pass", "RewritePass", "1")
    ]
    assert explored(model, optimize=False).outcome == "ok"


@pytest.mark.slow
def test_a_wrong_decomposition_is_named_and_a_translation_avoids_it(monkeypatch):
    table = torch._decomp.decomposition_table
    monkeypatch.setitem(table, aten.digamma.default, lambda x: x.log())
    model = around(lambda x: torch.digamma(x.abs() + 1).sin())
    (culprit,) = explored(model).culprits
    assert (culprit.pass_name, culprit.op) == (
        "decompose_with_registry",
        "aten.digamma",
    )
    assert "custom_translation_table" in culprit.advice

    def digamma(x):  # The asymptotic series, after six steps of the recurrence.
        far = x + 6.0
        series = op.Log(far) - op.Reciprocal(far) * (op.Reciprocal(far * 12.0) + 0.5)
        for step in range(6):
            series = series - op.Reciprocal(x + float(step))
        return series

    translations = {aten.digamma.default: digamma}
    assert explored(model, custom_translation_table=translations).outcome == "ok"


@pytest.mark.slow
def test_a_wrong_fusion_in_onnxruntime_is_told_from_a_wrong_model(tmp_path):
    model, x = around(lambda x: x.t() @ x[0].cos()), sample(8, 8)
    report = explored(model, x)
    assert blamed(report) == [("runtime-optimiser", "1", "aten.matmul")]
    assert "ORT_DISABLE_ALL" in report.culprits[0].advice
    assert_reproduces(report.culprits[0], tmp_path)

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(
        report.program.model_proto.SerializeToString(), options
    )
    (actual,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    torch.testing.assert_close(torch.from_numpy(actual), model(x))
