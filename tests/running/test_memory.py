import gc
import inspect
import linecache
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fxwidgets.checking import check
from fxwidgets.checking.calling import call_eagerly
from tests.exploring import explore
from tests.export_cases import Net, PeakLimiter, seeded


def held_by_torch():
    gc.collect()
    environments = sum(type(each) is ShapeEnv for each in gc.get_objects())
    return environments, sum(n.startswith("<eval_with_key>") for n in linecache.cache)


def held_after_a_run():
    explore(*seeded(lambda: Net(PeakLimiter()))())
    explore(*seeded(lambda: Net(None))(), decompose=True)
    return held_by_torch()


@pytest.mark.slow
def test_runs_leave_no_more_behind_than_one_does():
    # In a new process, since these counts also fall as earlier tests' graphs are freed.
    script = (
        "from tests.running.test_memory import held_after_a_run\n"
        "for _ in range(5): print(held_after_a_run())"
    )
    root = Path(__file__).parents[2]
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=root, text=True
    )

    _, second, _, _, fifth = printed.splitlines()

    assert fifth == second


def test_the_weights_are_freed_with_the_model_and_the_report():
    model, inputs = seeded(lambda: Net(PeakLimiter()))()
    watched = [weakref.ref(each) for each in (model, *model.parameters())]

    explore(model, inputs)
    del model
    gc.collect()

    assert [each() for each in watched if each() is not None] == []


@pytest.mark.slow
def test_a_program_keeps_all_it_needs_through_later_runs(tmp_path):
    model, inputs = seeded(lambda: Net(None))()
    program = explore(model, inputs).program
    gc.collect()

    explore(model, inputs)

    assert "aten.linear" in inspect.getsource(program.graph_module.forward)
    torch.export.save(program.run_decompositions(), tmp_path / "net.pt2")
    loaded = torch.export.load(tmp_path / "net.pt2").module()
    x = torch.randn(5, 7, 8)
    torch.testing.assert_close(loaded(x), model(x))


class Counter(torch.nn.Module):
    """Keeps state of each kind, and returns 1 MB."""

    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.total += x.sum()
        return torch.arange(2.0**18) * self.total


@pytest.mark.parametrize("exporter", ["fx", lambda module, *_, **__: module])
def test_a_stateful_models_outputs_are_held_within_the_budget(exporter, monkeypatch):
    alive, counts = weakref.WeakSet(), []

    def noting(*args):
        result = call_eagerly(*args)
        alive.add(result.output.untyped_storage())
        counts.append(len(alive))
        return result

    monkeypatch.setattr(check, "call_eagerly", noting)
    model, inputs = Counter().eval(), [torch.full((2,), i + 1.0) for i in range(24)]

    report = explore(model, inputs, exporter=exporter, memory_budget=8 << 20)

    # It is "ok" only if each side's total is carried from one batch to the next.
    assert (report.outcome, len(report.groups[0].differences)) == ("ok", 24)
    assert max(counts) <= 4
    assert (model.calls, model.total) == (0, 0)
