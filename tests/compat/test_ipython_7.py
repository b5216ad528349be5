"""Cells as IPython 7.34, which Colab pins, registers them."""

import linecache
from types import SimpleNamespace

import IPython

from fxwidgets.compat.prompts import typed_sources


def test_a_cell_has_its_lines_and_the_number_of_its_latest_run(monkeypatch):
    file, lines = "/tmp/ipykernel_1/860786190.py", ["def f(x):\n", "    return x\n"]
    entry = (23, 1.7e9, lines, file)
    monkeypatch.setitem(linecache.cache, file, entry)
    monkeypatch.setattr(linecache, "_ipython_cache", {file: entry}, raising=False)
    code = "def f(x):\n    return x"
    history = SimpleNamespace(input_hist_parsed=["", code, "f(1)", code, "f(2)"])
    shell = SimpleNamespace(history_manager=history)
    monkeypatch.setattr(IPython, "get_ipython", lambda: shell)

    assert typed_sources()[file] == (lines, 3)
