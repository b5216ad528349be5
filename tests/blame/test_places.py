"""Which line is named, and how: never outside the model, and as it ran."""

import importlib
import linecache
import re
import subprocess
import sys
from textwrap import dedent
from types import SimpleNamespace

import pytest
import torch
from IPython.core.compilerop import CachingCompiler
from IPython.extensions.deduperreload.deduperreload import DeduperReloader
from torch import nn

import fxwidgets
from fxwidgets.compat import prompts, stacks
from fxwidgets.running import isolation
from fxwidgets.widgets.static_html.verdict import verdict_html
from tests.exploring import explore

GATE = dedent("""\
    from torch import nn

    class Gate(nn.Module):
        def forward(self, x):
            y = x + 1
            return y if y.sum() > 0 else -y
""")
GUILTY = "return y if y.sum() > 0 else -y"
X = torch.ones(2, 4)


def shown(culprit):
    """The text of the line that its excerpt marks, if there is one."""
    marked = re.findall(r"▸ +\d+ +(.*)", culprit.excerpt.numbered(culprit.line))
    return marked[0] if marked else None


def views(report):
    html = verdict_html(report)
    return str(report), report.to_markdown().replace("\\", ""), html


def node_locations(report):
    graphs = [g for each in report.passes for g in (each.before, each.after) if g]
    graphs += filter(None, [report.traced_graph])
    return {node.location for graph in graphs for node in graph.nodes} - {None}


# Frames outside the model.


def tracing_exporter(module, args, **_):
    return torch.jit.trace(module, args)


def capturing_exporter(module, args, **options):
    return torch.export.export(module, args, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "exporter", ["fx", "onnx", "torch_script", tracing_exporter, capturing_exporter]
)
def test_a_model_of_stock_modules_has_no_lines(exporter):
    model = nn.Sequential(nn.Conv1d(2, 2, 1)).double().eval()

    report = explore(
        model, torch.ones(1, 2, 4).double(), exporter=exporter, probe=False
    )

    assert {found.line for found in (*report.culprits, *report.limits)} <= {None}
    assert bool(report.culprits) == (exporter in ("onnx", "torch_script"))
    assert node_locations(report) == set()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:`torch.jit.trace")
def test_the_line_that_traced_a_model_is_not_one_of_its_lines():
    example = torch.ones(1, 2, 4).double()
    traced = torch.jit.trace(nn.Sequential(nn.Conv1d(2, 2, 1)).double().eval(), example)

    report = explore(traced, example, exporter="torch_script")

    assert [culprit.line for culprit in report.culprits] == [None]
    assert node_locations(report) == set()


@pytest.mark.slow
def test_a_method_of_the_model_may_call_explore():
    class Checked(nn.Sequential):
        def check(self, inputs):
            return explore(self, inputs)

    model = Checked(nn.Unflatten(0, (2, -1)), nn.Flatten(0), nn.Linear(8, 1)).eval()

    report = model.check([torch.ones(2, 4), torch.ones(4, 2)])

    assert {found.line for found in (*report.culprits, *report.limits)} == {None}


# Edited files.


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """A module made from ``GATE``, and its file."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "edited.py").write_text(GATE)
    yield importlib.import_module("edited"), tmp_path / "edited.py"
    del sys.modules["edited"]


@pytest.mark.parametrize(
    ("edited", "text"),
    [
        ("import os\n\n" + GATE, GUILTY),
        (GATE.replace("> 0", "> 1"), ""),
        (GATE.replace("y = x + 1", "y = x + 1\n        y = y * 2"), ""),
        (GATE.replace("def forward", "def call"), ""),
        (GATE + "def broken(:\n", ""),
        ("", ""),
    ],
    ids=["moved", "constant", "inserted", "renamed", "syntax error", "emptied"],
)
def test_an_edited_file_gives_the_text_that_ran_or_none(imported, edited, text):
    _, file = imported
    file.write_text(edited)

    at = stacks.location(str(file), 6)

    assert (at.changed, at.text, str(at)) == (True, text, "edited.py:6 (as imported)")
    assert bool(stacks.excerpt(str(file), 6).lines) == bool(text)


def test_a_file_that_was_read_before_its_edit_keeps_its_text(imported):
    _, file = imported
    assert not stacks.location(str(file), 6).changed

    file.write_text(GATE.replace(GUILTY, "return y"))

    at = stacks.location(str(file), 6)
    assert (at.changed, at.text) == (True, GUILTY)


def test_a_new_comment_at_the_end_is_no_change(imported):
    _, file = imported
    file.write_text(GATE + "# The end.\n")

    assert str(stacks.location(str(file), 6)) == "edited.py:6"


def test_a_reloaded_file_gives_its_new_text(imported):
    module, file = imported
    assert linecache.getline(str(file), 6).strip() == GUILTY
    file.write_text(GATE.replace("Gate", "Renamed").replace(GUILTY, "return y"))
    assert stacks.location(str(file), 6).changed

    importlib.reload(module)

    at = stacks.location(str(file), 6)
    assert (at.changed, at.text) == (False, "return y")


@pytest.mark.slow
def test_a_method_that_autoreload_patched_has_none_of_the_files_lines(imported):
    module, file = imported
    patcher = DeduperReloader()
    patcher.update_sources()
    file.write_text(GATE.replace("> 0", "> 1"))

    assert patcher.maybe_reload_module(module)

    at = stacks.location(str(file), module.Gate.forward.__code__.co_firstlineno + 1)
    assert (at.changed, at.text) == (True, "")


def test_a_file_that_pytest_rewrote_has_not_changed():
    assert not stacks.location(__file__, sys._getframe().f_lineno).changed


@pytest.mark.slow
@pytest.mark.parametrize("text", [GUILTY, None], ids=["moved", "rewritten"])
def test_every_view_says_that_the_file_has_changed(imported, tmp_path, text):
    module, file = imported
    file.write_text("import os\n" + GATE.replace(GUILTY, text or "return y"))

    explore(module.Gate().eval(), X).save(tmp_path / "report.json")

    report = fxwidgets.load_report(tmp_path / "report.json")
    (culprit,) = report.culprits
    assert (culprit.kind, culprit.line, shown(culprit)) == ("value-branch", 6, text)
    assert all(
        "edited.py has changed since it was imported" in v for v in views(report)
    )
    assert all(at.changed for at in node_locations(report))


@pytest.mark.slow
def test_a_model_from_before_a_reload_still_runs_the_old_code(imported):
    module, file = imported
    old = module.Gate().eval()
    file.write_text(GATE.replace(GUILTY, "return y if y.max() > 2 else y + 1"))
    importlib.reload(module)

    (stale,), (new,) = (explore(m, X).culprits for m in (old, module.Gate().eval()))

    assert (stale.excerpt.changed, shown(stale)) == (True, None)
    assert "line 6, in forward\n  File" in stale.traceback
    assert (new.excerpt.changed, "y.max()" in shown(new)) == (False, True)


# Cells and prompts.


@pytest.fixture
def run_cell(monkeypatch):
    """Runs code as IPython runs ``In [7]``, and returns its variables."""
    shell = SimpleNamespace(compile=CachingCompiler())
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)

    def run(code):
        names = {"__name__": "__main__"}
        exec(compile(code, shell.compile.cache(code, 7), "exec"), names)
        return names

    return run


@pytest.mark.slow
@pytest.mark.parametrize("process", ["same", "forked", "spawned"])
def test_a_cell_is_named_by_its_number(run_cell, monkeypatch, tmp_path, process):
    isolate = process != "same"
    monkeypatch.setattr(isolation, "can_fork", lambda: process == "forked")
    names = run_cell(GATE)
    explore(names["Gate"]().eval(), X, isolate=isolate).save(tmp_path / "r.json")
    monkeypatch.undo()

    report = fxwidgets.load_report(tmp_path / "r.json")

    (culprit,) = report.culprits
    assert (culprit.where, shown(culprit)) == ("In [7], line 6", GUILTY)
    assert 'File "In [7]", line 6' in culprit.traceback
    assert all("In [7], line 6" in view for view in views(report))
    assert {*map(str, node_locations(report))} == {"In [7], line 5", "In [7], line 6"}


@pytest.mark.slow
def test_a_limit_names_its_cell(run_cell):
    names = run_cell(GATE.replace("y.sum() > 0", "y.shape[0] < 6"))

    report = explore(names["Gate"]().eval(), [X, torch.ones(3, 4)])

    assert [limit.where for limit in report.limits] == ["In [7], line 6"]
    assert "In [7], line 6" in str(report.limits[0])


@pytest.mark.slow
def test_the_prompt_of_python_3_13_gives_the_line(monkeypatch):
    file, names = "<python-input-3>", {}
    entry = len(GATE), None, GATE.splitlines(True), file
    cache = {(file, "Gate.forward", 4): entry}
    monkeypatch.setattr(linecache, "_interactive_cache", cache, raising=False)
    exec(compile(GATE, file, "exec"), names)

    (culprit,) = explore(names["Gate"]().eval(), X).culprits

    assert (culprit.where, shown(culprit)) == ("<python-input-3>, line 6", GUILTY)


@pytest.mark.slow
def test_the_command_of_python_c_gives_the_line():
    command = GATE + (
        "import torch, fxwidgets\n"
        "print(fxwidgets.explore(Gate().eval(), torch.ones(2), progress=False))"
    )
    arguments = [sys.executable, "-c", command, "an argument"]

    printed = subprocess.run(
        arguments, capture_output=True, text=True, check=True
    ).stdout

    assert "<string>, line 6" in printed
    assert re.search(rf"▸ 6 +{re.escape(GUILTY)}", printed)


def test_generated_code_is_not_taken_for_the_command(monkeypatch):
    monkeypatch.setattr(prompts, "_command", lambda: GATE)
    stack = 'File "<string>", line 5, in forward\nFile "<string>", line 3, in __init__'

    assert stacks.printed_frames(stack) == [("<string>", 5)]
