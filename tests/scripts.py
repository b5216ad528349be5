"""Running a generated script as its reader would: in a process of its own."""

import pickle
import subprocess
import sys


def run_script(path):
    """It sees neither the tests nor the working directory."""
    return subprocess.run([sys.executable, "-I", path], capture_output=True, text=True)


def run_reproducer(culprit, folder):
    return run_script(culprit.save_reproducer(folder / "reproducer.py")[0])


_CHECK_EXPORT = """
model, example, other = pickle.loads(Path(__file__).with_suffix(".pkl").read_bytes())
program = export(model, example)
torch.testing.assert_close({call}, model(other), atol=1e-4, rtol=1e-3)
assert "fxwidgets" not in sys.modules
"""


def run_export_script(report, model, example, other, call, folder):
    """Export from ``example``, and compare ``call`` with the model on ``other``.

    Args:
        model: Made of torch's classes only.
        call: An expression of ``program`` and ``other``.
    """
    path = folder / "exporting.py"
    path.with_suffix(".pkl").write_bytes(pickle.dumps((model, example, other)))
    imports = "import pickle, sys\nfrom pathlib import Path\n"
    path.write_text(report.export_script() + imports + _CHECK_EXPORT.format(call=call))
    return run_script(path)
