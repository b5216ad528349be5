"""Runs that are cut short after their verdict, changed, or of outdated code."""

import functools
import os
import sys
import types

import pytest
import torch

from fxwidgets import ExportExplorer
from fxwidgets.running.job import prepare
from tests.exploring import explore

X = torch.ones(2)


def decomposing_by(monkeypatch, action):
    monkeypatch.setattr(torch.export.ExportedProgram, "run_decompositions", action)


@pytest.mark.parametrize("isolate", [False, True])
def test_an_interrupt_after_the_verdict_leaves_it(monkeypatch, isolate):
    def stop(_):
        raise KeyboardInterrupt

    decomposing_by(monkeypatch, stop)
    explorer = ExportExplorer(torch.nn.Tanh(), X, isolate=isolate)
    with pytest.raises(KeyboardInterrupt):
        explorer.run()
    assert (explorer.report.outcome, explorer.report.compared) == ("ok", True)
    assert "stopped after the verdict, at: Decomposing" in explorer.report.notes[-1]


def test_a_crash_after_the_verdict_leaves_it(monkeypatch):
    decomposing_by(monkeypatch, lambda _: os._exit(3))
    report = explore(torch.nn.Tanh(), X, isolate=True, decompose=True)
    assert (report.outcome, report.culprits) == ("ok", [])
    assert report.diagnostics[-1].rule == "crashed"
    assert "after the verdict, at: Decomposing" in report.notes[-1]


def test_each_exporter_keeps_its_own_options_under_any_of_its_names():
    options = {"exporter": "onnx", "exporter_kwargs": {"opset_version": 18}}
    job = prepare(torch.nn.Tanh(), X, options).changed({"exporter": "fx"})
    assert job.options.exporter_kwargs == {}
    job = job.changed({"exporter_kwargs": {"strict": True}})
    job = job.changed({"exporter": "onnx_dynamo"})
    assert job.options.exporter_kwargs == {"opset_version": 18}
    assert job.changed({"exporter": "fx"}).options.exporter_kwargs == {"strict": True}
    assert job.changed({"exporter_kwargs": None}).options.exporter_kwargs == {}


def test_exporters_of_one_name_are_told_apart():
    def fx(module, args, **_):
        return module

    own = [fx, lambda m, args, **_: m, lambda m, args, **_: m]
    job = prepare(torch.nn.Tanh(), X, {})
    for exporter in (*own, fx):
        job = job.changed({"exporter": exporter})
    names = job.exporters.names[-3:]
    assert names == ["fx (2)", "your exporter", "your exporter (2)"]
    assert [job.exporters.exporter(name) for name in (*names, "fx")] == [*own, "fx"]


DEFINITIONS = """
class Base(torch.nn.Module):
    def forward(self, x):
        return x
class Net(Base): ...
def function(x):
    return x
def rewrite(graph_module): ...
"""


@pytest.mark.parametrize(
    ("model", "later", "named"),
    [
        ("Net()", "class Net(Base): ...", "`Net`,"),
        ("torch.nn.Sequential(Net())", "class Base: ...", "`Base`,"),
        ("function", "def function(x): return -x", "`function`,"),
        ("Net()", "def rewrite(graph_module): return 1", "`rewrite`,"),
        ("Net()", "class Net(Net): ...", None),
        ("Net()", "Net = Net()", None),
        ("function", "function = functools.wraps(function)(lambda x: x)", None),
        ("torch.fx.symbolic_trace(Net())", "", None),
    ],
)
def test_a_run_names_the_definitions_that_are_outdated(
    monkeypatch, model, later, named
):
    cells = types.ModuleType("cells")
    monkeypatch.setitem(sys.modules, "cells", cells)
    scope = vars(cells)
    scope |= {"torch": torch, "functools": functools}
    exec(DEFINITIONS, scope)
    job = prepare(eval(model, scope), X, {"passes": [scope["rewrite"]]})
    assert job.first_report().notes == ()
    exec(later, scope)
    notes = job.first_report().notes
    assert [note.split()[5] for note in notes] == ([named] if named else [])
