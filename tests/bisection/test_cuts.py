"""Back ends that refuse what only cutting a graph gives them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fxwidgets import minimize
from fxwidgets.bisection.compiled import faulty_operators
from fxwidgets.checking.context import run_context
from fxwidgets.checking.options import Options
from fxwidgets.diagnostics import DiagnosticLog
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.targets.registry import backend_for, graph_target
from fxwidgets.values.inputs import InputSet
from tests.bisection.planted import Step, backend, found, sample
from tests.exploring import explore

aten = torch.ops.aten

X = sample(2, 1, 8, 8)


def calls(graph_module):
    return [node for node in graph_module.graph.nodes if node.op == "call_function"]


def chip(lacks=(), *, message=None, inner=None):
    """It takes and returns only floats, and has ``erf`` only after a ``div``."""

    def compile_for_chip(graph_module, example_inputs):
        for node in calls(graph_module):
            if node.name in lacks:
                raise RuntimeError(message or lacks[node.name])
            if node.name == "erf" and node.args[0].target is not aten.div.Tensor:
                raise RuntimeError(message or "a lone erf matches no pattern")
        crossing = (*example_inputs, *graph_module(*example_inputs))
        if not all(tensor.is_floating_point() for tensor in crossing):
            raise RuntimeError(message or "buffers must hold floats")
        return inner(graph_module, example_inputs) if inner else graph_module

    return compile_for_chip


def masked(x):
    x = (x.tanh() / 2).erf()
    return torch.where(~(x > 0), x.sin(), x).cos()


@pytest.fixture(scope="module")
def program():
    return torch.export.export(Step(masked), (X,))


@pytest.mark.parametrize("message", [None, "compilation failed"])
@pytest.mark.parametrize("name", ["tanh", "sin", "cos"])
def test_only_the_operator_that_fails_the_model_is_blamed(program, name, message):
    candidate = chip({name: "no such kernel"}, message=message)
    assert found(minimize(program, X, candidate, find_all=True)) == [name]


def test_the_first_fault_is_not_one_that_cutting_caused(program):
    search = minimize(program, X, chip({"cos": "no such kernel"}))
    assert found(search) == ["cos"]
    assert any("may come from cutting" in note for note in search.notes)


def test_a_second_fault_with_another_error_is_confirmed(program):
    candidate = chip({"tanh": "no such kernel", "cos": "out of registers"})
    assert found(minimize(program, X, candidate, find_all=True)) == ["tanh", "cos"]


def test_an_input_that_leaving_out_a_fault_makes_is_no_second_fault(program):
    candidate = chip({"gt": "no such kernel"})
    assert "bitwise_not" not in found(minimize(program, X, candidate, find_all=True))


def test_a_model_that_only_mismatches_has_no_crash(program):
    candidate = chip(inner=backend(["cos"]))
    assert found(minimize(program, X, candidate, find_all=True)) == ["cos"]


def test_slices_must_fail_as_the_model_did(program):
    given = InputSet((X,), {})
    targets = backend_for(chip({"tanh": "static sizes are refused"})), graph_target()
    runner = ModelRunner(Step(masked), [given])
    context = run_context(runner, *targets, Options(), DiagnosticLog())

    def blamed(message):
        culprits = faulty_operators(program, {0: given}, context, RuntimeError(message))
        return [culprit.node for culprit in culprits]

    assert blamed("the licence has expired") == []
    assert blamed("static sizes are refused") == ["tanh"]


class Kernels(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(sample(1, 9, 1, 1))

    def forward(self, x):
        patches = F.conv2d(x.tanh(), torch.eye(9).view(9, 1, 3, 3).to(x.dtype))
        filled = torch.zeros(1, 1, 1, 1)
        filled[0].copy_(x[0, :, :1, :1])
        return F.conv2d(patches, self.weight / self.weight.norm()) * filled


def test_what_is_computed_from_no_input_stays_a_constant():
    kinds = {}

    def noting(graph_module, example_inputs):
        for node in calls(graph_module):
            kinds[node.name] = [read.op for read in node.all_input_nodes]
        return graph_module

    minimize(Kernels(), X, noting, method="range", start="conv2d", end="conv2d")
    minimize(Kernels(), X, noting, method="range", start="conv2d_1")
    assert kinds["conv2d"] == kinds["conv2d_1"] == ["placeholder", "get_attr"]
    assert kinds["mul"] == ["call_function", "placeholder"]


@pytest.mark.slow
def test_an_exporter_that_wants_constant_kernels_gets_them():
    def exporter(module, args, *, kwargs, dynamic_shapes):
        program = torch.export.export(module, args, kwargs)
        varying = set(program.graph_signature.user_inputs)
        for node in calls(program):
            is_conv = node.target is aten.conv2d.default
            if node.name == "tanh" or (is_conv and node.args[1].name in varying):
                raise RuntimeError("compilation failed")
            if any(read.name in varying for read in node.all_input_nodes):
                varying.add(node.name)
        return program

    report = explore(Kernels().eval(), X, exporter=exporter)
    assert [culprit.op for culprit in report.culprits] == ["aten.tanh"]
