"""Outputs that are empty, all NaN or constant clear nothing that comes before them."""

import math

import pytest
import torch
from torch import nn

from fxwidgets import minimize, run_passes
from tests.bisection.planted import Step, faithful
from tests.checking.test_tolerances import (
    WRONG_SINE,
    X,
    in_explore,
    in_minimize,
    pool,
    then,
)
from tests.exploring import explore
from tests.targets.onnx_runs import blamed, explored

VACUOUS = {
    "zero": lambda y: y * 0,
    "nan": lambda y: y * math.nan,
    "empty": lambda y: y[:, :0],
    "uniform": lambda y: (y * 0).softmax(-1),
    "bias alone": lambda y: y * 0 + torch.arange(8),
    "zero scalar": lambda y: y.sum() * 0,
    "false": lambda y: y > 5,
    "beside a size": lambda y: (y * 0, 8),
}


@pytest.mark.slow
@pytest.mark.parametrize("search", [in_explore, in_minimize])
@pytest.mark.parametrize("name", VACUOUS)
def test_a_fault_behind_them_is_found(search, name):
    assert [c.module for c in search(then(VACUOUS[name]), WRONG_SINE)] == ["1"]


def test_a_pass_that_is_wrong_behind_them_is_named():
    report = explore(then(VACUOUS["zero"]), X, passes=[WRONG_SINE])
    (culprit,) = report.culprits
    assert (report.outcome, culprit.kind) == ("mismatch", "wrong-pass")
    assert report.passes[culprit.pass_index].name == "rewrite"


def test_healthy_modules_behind_them_are_what_is_compared():
    report = explore(then(VACUOUS["zero"]), X)
    assert (report.outcome, report.compared, report.bisections) == ("ok", True, [])
    assert "the modules before them were compared" in str(report)
    evidence = [d.name for d in report.groups[0].differences if d.informative]
    assert evidence == ["output of 0", "output of 1"]


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: nn.Sequential(Step(f))])
def test_with_nothing_behind_them_nothing_was_compared(wrap):
    report = explore(wrap(lambda x: x.sin() * 0), X)
    assert (report.outcome, report.compared) == ("ok", False)
    assert "results were not compared" in str(report)
    assert "proves nothing" in str(report)


def test_run_passes_and_minimize_say_when_nothing_was_compared():
    program = torch.export.export(Step(torch.zeros_like), (X,))
    (warning,) = run_passes(program, [WRONG_SINE], X).diagnostics
    assert warning.rule == "passes-not-compared"
    assert "nothing was compared" in minimize(program, X, faithful).notes[0]


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (then(lambda y: (y, torch.zeros(3), y[:0])), X),
        (then(torch.mean), X),
        (then(lambda y: y.sum() > 100), X),
        (then(lambda y: y.sum(-1, keepdim=True)), torch.ones(3, 8)),
        (then(torch.relu), [X, X[:0]]),
        (nn.Tanh().eval(), torch.ones(3, 8)),
    ],
)
def test_any_informative_output_is_enough(model, inputs):
    report = explore(model, inputs)
    assert (report.outcome, report.compared) == ("ok", True)
    assert "proves nothing" not in str(report)


@pytest.mark.slow
def test_a_wrong_translation_before_a_zeroed_head_is_found():
    model = nn.Sequential(Step(pool), nn.Linear(8, 2)).eval()
    nn.init.zeros_(model[1].weight)
    assert blamed(explored(model)) == [("wrong-operator", "0", "aten.avg_pool2d")]
