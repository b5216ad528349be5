"""Faults under ``torch.compile``, planted in Inductor's own lowerings."""

import pytest
import torch
from torch._inductor import lowering

from fxwidgets import explore
from fxwidgets.bisection.compiled import faulty_operators
from fxwidgets.checking.context import run_context
from fxwidgets.checking.options import Options
from fxwidgets.compat.pass_seams import inductor_caches_off
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.targets.registry import backend_for, graph_target
from fxwidgets.values.inputs import InputSet
from tests.bisection.planted import Step, around, backend, faithful, sample
from tests.targets.onnx_runs import assert_reproduces, blamed

aten = torch.ops.aten

X = sample(4, 8)


@pytest.fixture
def sine_as_cosine(monkeypatch):
    wrong = lowering.lowerings[aten.cos.default]
    monkeypatch.setitem(lowering.lowerings, aten.sin.default, wrong)
    # A cached graph would hide the fault here, or carry it into other runs.
    with inductor_caches_off():
        yield


@pytest.mark.slow
@pytest.mark.usefixtures("sine_as_cosine")
def test_a_wrong_lowering_is_found_and_can_be_left_to_eager(tmp_path):
    report = explore(
        Step(lambda x: x.exp().sin()), X, exporter="inductor", progress=False
    )
    assert blamed(report) == [("wrong-operator", "", "aten.sin")]
    assert any(search.over == "nodes" for search in report.bisections)
    assert "torch.compiler.disable" in report.culprits[0].advice
    assert_reproduces(report.culprits[0], tmp_path)

    sine = torch.compiler.disable(lambda x: x.sin())
    fixed = Step(lambda x: sine(x.exp()))
    assert explore(fixed, X, exporter="inductor", progress=False).outcome == "ok"


def searched(function, candidate):
    model, given, log = around(function), InputSet((X,), {}), DiagnosticLog()
    targets = backend_for(candidate), graph_target()
    context = run_context(ModelRunner(model, [given]), *targets, Options(), log)
    culprits = faulty_operators(torch.export.export(model, (X,)), {3: given}, context)
    return culprits, [diagnostic.rule for diagnostic in log.result()]


def test_a_crash_and_a_mismatch_are_both_found():
    culprits, _ = searched(lambda x: x.sin().cos(), backend(["cos"], crashing=["sin"]))
    assert [(c.kind, c.op) for c in culprits] == [
        ("operator-crash", "aten.sin"),
        ("wrong-operator", "aten.cos"),
    ]
    assert culprits[1].difference.input_set == 3


def test_a_back_end_that_compiles_nothing_is_no_operators_fault():
    def without_a_compiler(graph_module, example_inputs):
        raise OSError("no C++ compiler")

    assert searched(torch.sin, without_a_compiler) == ([], [])
    assert searched(torch.sin, faithful) == ([], [])


def test_amplified_rounding_is_no_operators_fault():
    def in_float64(graph_module, example_inputs):
        graph_module.double()
        return lambda *xs: [y.float() for y in graph_module(*(x.double() for x in xs))]

    assert searched(lambda x: (x * 1e5).sin(), in_float64) == (
        [],
        ["accumulated-rounding"],
    )


def test_one_ulp_that_flips_a_comparison_is_no_operators_fault():
    edge = around(torch.sin)(X).flatten()[0].item()
    candidate = backend(["sin"], by=1e-7)
    assert searched(lambda x: (x.sin() > edge) * x, candidate) == (
        [],
        ["accumulated-rounding"],
    )
