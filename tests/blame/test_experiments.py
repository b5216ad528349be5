"""Lines that only an experiment finds, the control, and upstream's explanations."""

import pytest
import torch
from torch import nn

from fxwidgets.compat.messages import explanation
from tests import field_cases
from tests.exploring import explore, is_marked

SETS = [torch.randn(2, 4, 8), torch.randn(3, 10, 8)]


def layers(*middle):
    return nn.Sequential(nn.Linear(8, 8), *middle, nn.SiLU(), nn.Linear(8, 2)).eval()


def frozen(y):
    doubled = 2 * y
    return doubled.data  # <- fault


class LateUse(nn.Module):
    def forward(self, x):
        for _ in range(2):
            x = x.tanh()
        try:
            kept = frozen(x)
        except Exception:
            kept = x
        return (kept + x).relu()


@pytest.mark.slow
def test_a_frozen_value_is_followed_back_into_a_helper_and_its_user_is_not_blamed():
    model = field_cases.Net(LateUse()).eval()
    (culprit,) = explore(model, SETS, exporter="torch_script").culprits
    assert (culprit.module, culprit.kind) == ("stages.1.core", "unregistered")
    assert is_marked(culprit)


@pytest.mark.slow
def test_a_line_is_found_with_no_message_that_is_known():
    def picky(module, args, *, kwargs, dynamic_shapes):
        seen = []

        class Watch(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                seen.append(getattr(func, "__name__", ""))
                return func(*args, **kwargs or {})

        with Watch():
            module(*args, **kwargs)
        if "type_as" in seen:  # It leaves no node in a graph.
            raise OSError("E4711")
        return module

    class Casts(nn.Module):
        def forward(self, x):
            y = x.sin()
            z = y.type_as(x)  # <- fault
            return z.cos()

    (culprit,) = explore(layers(Casts()), SETS, exporter=picky).culprits
    assert (culprit.module, is_marked(culprit)) == ("1", True)
    assert "E4711" in culprit.reason


def no_compiler(module, args, *, kwargs, dynamic_shapes):
    program = torch.export.export(module, args, kwargs)
    if any(node.op == "call_function" for node in program.graph.nodes):
        raise RuntimeError("no compiler was found")
    return program


def static(module, args, *, kwargs, dynamic_shapes):
    return torch.export.export(module, args, kwargs).module()


def off_by_one(module, args, *, kwargs, dynamic_shapes):
    return lambda *args: module(*args) + 1


def dynamic(module, args, *, kwargs, dynamic_shapes):
    return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)


@pytest.mark.parametrize(
    ("exporter", "outcome", "words"),
    [
        (no_compiler, "export_failed", "no compiler was found"),
        (static, "run_failed", "only the example's sizes"),
        (off_by_one, "mismatch", "whatever the model"),
    ],
)
def test_a_fault_of_the_pipeline_is_one_culprit_with_no_module(
    exporter, outcome, words
):
    report = explore(layers(), SETS, exporter=exporter)
    (culprit,) = report.culprits
    assert (report.outcome, culprit.module, culprit.kind) == (outcome, None, "pipeline")
    assert words in culprit.reason


@pytest.mark.slow
def test_either_remedy_for_a_static_pipeline_gives_ok():
    advice = explore(layers(), SETS, exporter=static).culprits[0].advice
    assert "pass `dynamic_shapes` on" in advice
    assert explore(layers(), SETS, exporter=dynamic).outcome == "ok"
    assert "one size at a time" in advice
    assert explore(layers(), SETS[0], exporter=static).outcome == "ok"


@pytest.mark.slow
def test_inductor_with_no_compiler_blames_no_layer():
    options = {"options": {"cpp.cxx": ("/no/such/compiler",)}}
    report = explore(layers(), SETS[0], exporter="inductor", exporter_kwargs=options)
    assert [(c.module, c.kind) for c in report.culprits] == [(None, "pipeline")]


@pytest.mark.slow
def test_a_back_end_that_lacks_one_of_the_control_s_operators_is_not_broken():
    def without_neg(module, args, **options):
        program = dynamic(module, args, **options)
        if program.graph.find_nodes(
            op="call_function", target=torch.ops.aten.neg.default
        ):
            raise RuntimeError("compilation failed")
        return program

    class Negates(nn.Module):
        def forward(self, x):
            return -x

    (culprit,) = explore(layers(Negates()), SETS, exporter=without_neg).culprits
    assert (culprit.module, culprit.op) == ("1", "aten.neg")


@pytest.mark.slow
def test_the_hint_of_torch_cond_is_kept():
    (culprit,) = explore(layers(field_cases.CondIdentity()), SETS).culprits
    assert "Replace `return input` with `return input.clone()`" in culprit.reason
    assert "strict" not in culprit.advice


def test_an_unknown_error_is_quoted_past_its_first_line():
    class Refuses(nn.Module):
        def forward(self, x):
            if torch.compiler.is_exporting():
                raise OSError("Cannot go on:\n  the licence file is missing")
            return x

    (culprit,) = explore(layers(Refuses()), SETS[0]).culprits
    assert "Cannot go on: the licence file is missing" in culprit.reason


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        (
            "[ONNXRuntimeError] : 1 : FAIL : Node failed. Status Message: /src/a.h:53 "
            "static Shape ort::Compute(const Shape&) shape[i] == 1 was false. "
            "Dimension of input 1 must be 1",
            "Node failed. Dimension of input 1 must be 1",
        ),
        (
            "Not a constant\nTensor:\n 0.1 0.2\n[ torch.FloatTensor{2} ]",
            "Not a constant",
        ),
        ("\x1b[96mStep 1\x1b[0m\nPlease file an issue.", "Step 1"),
        ("See https://example.com", "See https://example.com"),
        ("", ""),
    ],
)
def test_boilerplate_is_left_out_of_an_explanation(message, kept):
    assert explanation(RuntimeError(message)) == kept
