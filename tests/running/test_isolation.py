import gc
import os
import signal
import subprocess
import sys
import tempfile

import nbformat
import psutil
import pytest
import torch
from torch import nn

from fxwidgets.running import isolation
from scripts.notebooks import execute
from tests.exploring import explore, is_marked
from tests.export_cases import Net, PeakLimiter, seeded


class Aborts(nn.Module):
    def forward(self, x):
        os.abort()  # <- fault


class Spins(nn.Module):
    def forward(self, x):
        subprocess.Popen(
            [sys.executable, "-c", "import signal; signal.pause()", "spun"]
        )
        while True: x = x  # <- fault  # fmt: skip # noqa: E701


class KilledInExport(nn.Module):
    def forward(self, x):
        if torch.compiler.is_exporting():
            os.kill(os.getpid(), signal.SIGKILL)
        return x


@pytest.fixture(autouse=True)
def _nothing_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before
    assert not list(tmp_path.glob("fxwidgets-*"))


@pytest.mark.slow
@pytest.mark.parametrize("forks", [True, False])
def test_a_child_gives_the_same_report_without_live_fields(forks, monkeypatch):
    monkeypatch.setattr(isolation, "can_fork", lambda: forks)
    model, inputs = seeded(lambda: Net(None, PeakLimiter()))()

    here, there = explore(model, inputs), explore(model, inputs, isolate=True)

    assert there.outcome == "export_failed"
    assert str(there) == str(here)
    assert there.modules == here.modules
    assert [p.name for p in there.passes] == [p.name for p in here.passes]
    assert there.culprits[0].exception is None


def test_an_abort_names_the_module_line_and_stage():
    report = explore(*seeded(lambda: Net(None, Aborts()))(), isolate=True)

    (culprit,) = report.culprits
    assert (report.outcome, culprit.module) == ("crashed", "blocks.1.mixer")
    assert is_marked(culprit)
    assert "SIGABRT" in culprit.reason
    assert "in forward" in culprit.traceback
    assert "Running the model" in str(report)


@pytest.mark.slow
def test_a_timeout_names_the_module_and_ends_what_it_started():
    report = explore(*seeded(lambda: Net(Spins()))(), timeout=5)

    assert report.outcome == "crashed"
    assert [(c.module, is_marked(c)) for c in report.culprits] == [
        ("blocks.0.mixer", True)
    ]
    started = [
        p
        for p in psutil.process_iter(["cmdline"])
        if "spun" in (p.info["cmdline"] or ())
    ]
    assert all(p.status() == "zombie" for p in psutil.wait_procs(started, timeout=5)[1])


def test_a_kill_during_the_export_keeps_the_shapes_and_names_the_module():
    report = explore(*seeded(lambda: Net(KilledInExport()))(), isolate=True)

    (culprit,) = report.culprits
    assert (culprit.module, culprit.line) == ("blocks.0.mixer", None)
    assert "lack of memory" in culprit.reason
    assert report.modules["head"].calls[0].outputs[0].shape == (2, 4, 3)


class ZeroesWeightAndAborts(nn.Linear):
    def forward(self, x):
        self.weight.data.zero_()
        os.abort()


@pytest.mark.slow
def test_a_child_that_crashes_has_not_written_to_shared_memory():
    model = ZeroesWeightAndAborts(2, 2).share_memory()
    before = model.weight.tolist()

    report = explore(model, torch.ones(2), isolate=True)

    assert "SIGABRT" in report.culprits[0].reason
    assert model.weight.tolist() == before


def test_a_signal_without_a_name_is_a_crash_too():
    def model(x):
        os.kill(os.getpid(), signal.SIGRTMIN + 1)

    assert explore(model, torch.ones(2), isolate=True).outcome == "crashed"


def test_a_process_that_ignores_its_children_still_learns_how_they_end():
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        reports = [explore(m(), torch.ones(2), isolate=True) for m in (nn.ReLU, Aborts)]
    finally:
        signal.signal(signal.SIGCHLD, before)

    assert [report.outcome for report in reports] == ["ok", "crashed"]


def test_misuse_in_the_child_is_raised_in_the_parent():
    with pytest.raises(TypeError, match="returned int"):
        explore(nn.ReLU(), torch.ones(2), exporter=lambda *a, **k: 3, isolate=True)


@pytest.mark.slow
def test_a_real_kernel_outlives_an_abort_and_an_endless_loop():
    setup = """
import os, torch
from fxwidgets import ExportExplorer

class Aborts(torch.nn.Module):
    def forward(self, x):
        os.abort()

class Spins(torch.nn.Module):
    def forward(self, x):
        while True:
            x = x + 1

def show(fault, **options):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), fault()).eval()
    explorer = ExportExplorer(model, torch.ones(2, 4), **options)
    display(explorer)
    (culprit,) = explorer.report.culprits
    return explorer.report.outcome, culprit.module, culprit.excerpt is not None
"""
    calls = "show(Aborts, isolate=True)", "show(Spins, timeout=8)"

    _, *cells = execute(nbformat.v4.new_notebook(), setup, *calls)

    results = [cell.outputs[-1].data["text/plain"] for cell in cells]
    assert results == ["('crashed', '1', True)"] * 2


@pytest.mark.slow
def test_a_forked_child_does_not_hang_on_a_session_that_the_parent_dropped():
    import onnxruntime
    from onnx import parser

    def collects(x):
        gc.collect()
        return x + 1

    header = '<ir_version: 8, opset_import: ["" : 17]>'
    graph = parser.parse_model(header + "g (float x) => (float y) { y = Neg(x) }")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 3
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    gc.disable()
    try:
        cycle = [onnxruntime.InferenceSession(graph.SerializeToString(), settings)]
        cycle.append(cycle)
        del cycle
        report = explore(collects, torch.ones(2), timeout=30)
    finally:
        gc.enable()

    assert report.outcome == "ok"
