"""Runs in interpreters where packages are missing, or torch is set up unusually."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.slow  # Each imports torch in a new process.

ROOT = Path(__file__).parents[2]


def run(script):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)


def test_fx_imports_no_extra():
    done = run("""
import sys, torch, fxwidgets
fxwidgets.explore(torch.nn.ReLU(), torch.ones(2), progress=False)
print({"onnx", "onnxscript", "transformers", "ipywidgets"} & {*sys.modules})
""")

    assert done.stdout == "set()\n"


def test_with_no_extra_fx_works_and_onnx_names_its_install_command():
    done = run("""
import sys
sys.modules.update(dict.fromkeys(["onnx", "onnx_ir", "onnxscript", "onnxruntime"]))
sys.modules.update(dict.fromkeys(["transformers", "pygraphviz"]))
import fxwidgets
assert "torch" not in sys.modules
import torch
print(fxwidgets.ExportExplorer(torch.nn.ReLU(), torch.ones(2)).report.outcome)
fxwidgets.explore(torch.nn.ReLU(), torch.ones(2), exporter="onnx")
""")

    assert done.stdout == "ok\n"
    assert 'pip install "fxwidgets[onnx]"' in done.stderr


def test_without_transformers_exporters_a_cache_gets_the_version_that_it_needs():
    done = run("""
import sys
from tests import tiny_models
from tests.exploring import explore
sys.modules["transformers.exporters"] = None
report = explore(tiny_models.llama(), tiny_models.token_sets())
print(report.outcome, report.culprits[0].advice)
""")

    assert done.stdout.startswith("export_failed"), done.stderr
    assert "5.13" in done.stdout


def test_another_default_device_does_not_crash_a_bfloat16_onnx_run():
    done = run("""
import torch
from tests.exploring import explore
x = torch.ones(2)
torch.set_default_device("meta")
print(explore(lambda x: x.to(torch.bfloat16), x, exporter="onnx").outcome)
""")

    assert done.stdout == "ok\n", done.stderr


def test_a_torch_outside_site_packages_is_not_taken_for_the_users_code(tmp_path):
    (tmp_path / "torch").symlink_to(Path(torch.__file__).parent)

    done = run(f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
import torch
from tests.export_cases import Net, PeakLimiter, seeded
from tests.exploring import explore, is_marked
assert torch.__file__.startswith(sys.path[0])
report = explore(*seeded(lambda: Net(PeakLimiter()))())
print([is_marked(culprit) for culprit in report.culprits])
""")

    assert done.stdout == "[True]\n", done.stderr
