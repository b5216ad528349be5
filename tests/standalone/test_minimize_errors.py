"""What ``minimize`` does when there is nothing that it can search."""

import subprocess
import sys

import pytest
import torch
from torch import fx

from fxwidgets import minimize
from tests.bisection.planted import around, chain, faithful, sample

X = sample(4, 8)


def test_a_graph_that_fails_in_eager_mode_is_a_result():
    graph = fx.symbolic_trace(lambda x: x.sin().view(5))
    (culprit,) = minimize(graph, X, faithful).culprits
    assert (culprit.kind, culprit.node) == ("eager-error", "view")


def test_a_module_that_cannot_be_exported_is_a_result():
    (culprit,) = minimize(around(lambda x: x if x.sum() else -x), X, faithful).culprits
    assert culprit.kind == "untraceable"
    assert "explore" in culprit.advice


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "ternary"}, ValueError, "binary, sequential"),
        ({"start": "coss"}, ValueError, "nearest are: cos"),
        ({"start": "exp", "end": "sin"}, ValueError, "must not come after"),
        ({"skip": [9]}, ValueError, "only 4 nodes"),
        ({"groups": ["sin", "cos"]}, TypeError, "collection of nodes"),
        ({"return_intermediate": True}, ValueError, 'method="range"'),
        ({"candidate": "onxx"}, ValueError, '"onnx", "inductor"'),
        ({"candidate": lambda graph, inputs: None}, TypeError, "returned NoneType"),
        ({"candidate": lambda graph: graph}, TypeError, "example_inputs"),
        ({"compare": torch.dist}, TypeError, "Return a bool"),
        ({"graph_module": torch.sin}, TypeError, "symbolic_trace"),
        ({"inputs": X.to("meta")}, ValueError, "real device"),
    ],
)
def test_misuse_raises_and_says_what_to_do(options, error, message):
    arguments = {"graph_module": chain(), "inputs": X, "candidate": faithful}
    with pytest.raises(error, match=message):
        minimize(**arguments | options)


@pytest.mark.slow
def test_it_works_without_the_extras():
    script = """
import sys
extras = ["onnx", "onnx_ir", "onnxscript", "onnxruntime", "transformers"]
sys.modules.update(dict.fromkeys(extras))
import torch, fxwidgets, fxwidgets.bisection.compiled
graph, x = torch.fx.symbolic_trace(lambda x: x.sin()), torch.ones(2)
print(len(fxwidgets.minimize(graph, x, lambda graph, inputs: torch.cos).culprits))
fxwidgets.minimize(graph, x, "onnx")
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    )
    assert done.stdout.strip() == "1"
    assert 'pip install "fxwidgets[onnx]"' in done.stderr
