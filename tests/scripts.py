"""Running a generated script as its reader would: in a process of its own."""

import subprocess
import sys


def run_script(path):
    """It sees neither the tests nor the working directory."""
    return subprocess.run([sys.executable, "-I", path], capture_output=True, text=True)


def run_reproducer(culprit, folder):
    return run_script(culprit.save_reproducer(folder / "reproducer.py")[0])
