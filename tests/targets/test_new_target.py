"""The recipe of docs/architecture.md: a whole back end, in one file."""

import runpy

import pytest
import torch
from torch import nn

import fxwidgets
from fxwidgets.checking.programs import GraphProgram
from fxwidgets.checking.target import Target
from fxwidgets.faults import catalogue
from fxwidgets.targets import registry
from tests.exploring import explore, is_marked


def compile_for_chip(module, args, kwargs, dynamic_shapes, lacks="tanh"):
    """Its error says nothing of where the fault is."""
    program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    if any(f"aten.{lacks}." in str(node.target) for node in program.graph.nodes):
        raise RuntimeError("compilation failed")
    return program


class Bare(Target):
    """Only what has no default."""

    name = "bare"
    title = "the bare compiler"

    def export(self, request):
        args, kwargs = request.sample.copy()
        shapes = request.dynamic_shapes
        return GraphProgram(
            compile_for_chip(request.module, args, kwargs, shapes, **self.options)
        )


class Chip(Bare):
    name = "chip"
    title = "the chip's compiler"

    def option_names(self):
        return ["lacks"]

    def advice(self, fault, node):
        if fault == catalogue.OPERATOR_CRASH:
            return f"The chip has no kernel for node {node.name}."
        return None

    def script(self, script):
        function = script.name_of(compile_for_chip, "export")
        arguments = "module", "args", "kwargs", "dynamic_shapes"
        call = script.call(function, *arguments, options=self.options)
        return f"exported = {call}.module()"


class Squash(nn.Module):
    def forward(self, x):
        x = x.exp()
        return x.tanh() * 2  # <- fault


class Gate(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x  # <- fault


INPUTS = [torch.ones(2, 4), torch.ones(3, 4)]


def around(middle):
    return nn.Sequential(nn.Linear(4, 4), middle, nn.Linear(4, 1)).eval()


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "_targets", dict(registry._targets))
    registry.register(Bare())
    registry.register(Chip())


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["bare", "chip"])
def test_a_rejected_operator_gets_its_module_operator_and_line(exporter):
    report = explore(around(Squash()), INPUTS, exporter=exporter)

    (culprit,) = report.culprits
    assert (report.outcome, report.exporter) == ("export_failed", exporter)
    assert (culprit.module, culprit.op, is_marked(culprit)) == ("1", "aten.tanh", True)
    assert report.rest_exports


def test_a_healthy_model_is_compared_and_its_dimensions_are_proved():
    report = explore(around(nn.ReLU()), INPUTS, exporter="bare")

    (output,) = report.modules["1"].calls[0].outputs
    assert str(report).startswith(
        "✓ Sequential exports with the bare compiler and match"
    )
    assert (output.dims, output.proved) == (("batch", "4"), True)


def test_a_fault_of_the_capture_keeps_the_catalogues_advice():
    (culprit,) = explore(around(Gate()), INPUTS, exporter="chip").culprits

    assert (culprit.kind, is_marked(culprit)) == ("value-branch", True)
    assert "torch.where" in culprit.advice


@pytest.mark.slow
def test_its_options_advice_and_script_reach_the_culprit(tmp_path):
    options = {"exporter": "chip", "exporter_kwargs": {"lacks": "exp"}}

    (culprit,) = explore(around(Squash()), INPUTS, **options).culprits

    assert culprit.advice == "The chip has no kernel for node exp."
    (script,) = culprit.save_reproducer(tmp_path / "bug.py")
    with pytest.raises(RuntimeError, match="compilation failed"):
        runpy.run_path(str(script))


def test_with_no_script_of_its_own_the_reproducer_says_what_to_fill_in():
    (culprit,) = explore(around(Squash()), INPUTS, exporter="bare").culprits

    assert "Fill in: `exported`" in culprit.reproducer()


def test_an_option_that_it_lacks_is_refused():
    with pytest.raises(TypeError, match=r"no option 'lack'.*Did you mean 'lacks'"):
        explore(nn.ReLU(), INPUTS, exporter="chip", exporter_kwargs={"lack": "exp"})


def test_it_is_a_candidate_for_minimize():
    search = fxwidgets.minimize(around(Squash()), INPUTS, "chip")

    assert [(c.module, c.op) for c in search.culprits] == [("1", "aten.tanh")]


def test_the_same_function_as_a_users_exporter_gets_the_same_culprit(tmp_path):
    (culprit,) = explore(around(Squash()), INPUTS, exporter=compile_for_chip).culprits

    assert (culprit.module, culprit.op, is_marked(culprit)) == ("1", "aten.tanh", True)
    (script,) = culprit.save_reproducer(tmp_path / "bug.py")
    with pytest.raises(RuntimeError, match="compilation failed"):
        runpy.run_path(str(script))
