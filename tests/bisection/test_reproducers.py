import runpy
import subprocess
import sys

import pytest
import torch
from torch import fx, nn

from fxwidgets import minimize
from tests.bisection.planted import around, sample
from tests.export_cases import CASES
from tests.targets.onnx_runs import assert_reproduces, explored

SYMPTOMS = {
    "export_failed": "No ONNX function found for <OpOverload(op='{op}'",
    "run_failed": "NOT_IMPLEMENTED",
    "mismatch": "Tensor-likes are not close",
}


def stderr_of(script, folder):
    """What a script raises in a new process that cannot import the tests."""
    path = folder / "reproducer.py"
    path.write_text(script, encoding="utf-8")
    done = subprocess.run([sys.executable, "-I", path], capture_output=True, text=True)
    assert done.returncode == 1
    return done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("case", [c for c in CASES if c.op], ids=lambda case: case.name)
def test_an_operator_reproducer_shows_its_fault_in_a_fresh_process(case, tmp_path):
    (culprit,) = explored(*case.build()).culprits
    assert "fxwidgets" not in culprit.reproducer()
    symptom = SYMPTOMS[case.outcome].format(op=case.op)
    assert symptom in stderr_of(culprit.reproducer(), tmp_path)


@torch.library.custom_op("test_reproducers::fold", mutates_args=())
def fold(x: torch.Tensor, times: int) -> torch.Tensor:
    return x.abs() * times


fold.register_fake(lambda x, times: torch.empty_like(x))


@pytest.mark.slow
def test_an_untranslated_custom_operator_is_declared_in_the_script(tmp_path):
    (culprit,) = explored(lambda x: fold(x, 2)).culprits
    symptom = SYMPTOMS["export_failed"].format(op="test_reproducers.fold")
    assert symptom in stderr_of(culprit.reproducer(), tmp_path)


OFFSET = 0.5


def shifted(result):
    return tuple(value + OFFSET for value in result)


def shifting(graph_module, example_inputs):
    return lambda *args: shifted(graph_module(*args))


def test_a_users_back_end_is_included_as_source(tmp_path):
    (culprit,) = minimize(around(torch.sin), sample(2, 8), shifting).culprits
    assert "OFFSET = 0.5" in culprit.reproducer()
    assert_reproduces(culprit, tmp_path)


def test_large_values_are_saved_beside_the_script(tmp_path):
    x = sample(100, 100)
    (culprit,) = minimize(fx.symbolic_trace(lambda x: x.sin()), x, shifting).culprits
    script, values = culprit.save_reproducer(tmp_path / "bug.py")
    assert len(script.read_text()) < 3_000
    assert torch.equal(torch.load(values)["x"], x)
    assert_reproduces(culprit, tmp_path)


def test_a_called_module_is_saved_beside_the_script(tmp_path):
    graph = fx.symbolic_trace(nn.Sequential(nn.Linear(8, 2)))
    (culprit,) = minimize(graph, sample(2, 8), shifting).culprits
    assert_reproduces(culprit, tmp_path)


@pytest.mark.parametrize(
    "x",
    [
        torch.tensor([0.1, float("nan"), -float("inf"), -0.0, 1e-42]),
        sample(2, 3, 4).permute(2, 0, 1),
        sample(3).bfloat16(),
        torch.complex(sample(3), sample(3, seed=1)),
        torch.tensor(2**62 + 1),
    ],
    ids=["special", "permuted", "bfloat16", "complex", "int64"],
)
def test_inline_values_are_exact(x, tmp_path):
    def refusing(graph_module, example_inputs):
        raise RuntimeError('"""\nraise SystemExit', example_inputs)

    (culprit,) = minimize(fx.symbolic_trace(lambda x: x.neg()), x, refusing).culprits
    (script,) = culprit.save_reproducer(tmp_path / "bug.py")
    with pytest.raises(RuntimeError) as raised:
        runpy.run_path(str(script))
    (written,) = raised.value.args[1]
    torch.testing.assert_close(
        written, x, atol=0, rtol=0, equal_nan=True, check_stride=True
    )


def test_the_right_one_of_several_lambdas_on_a_line_is_included(tmp_path):
    _, wrong = lambda g, _: g, lambda g, _: lambda *xs: shifted(g(*xs))
    (culprit,) = minimize(around(torch.sin), sample(2, 8), wrong).culprits
    assert_reproduces(culprit, tmp_path)
